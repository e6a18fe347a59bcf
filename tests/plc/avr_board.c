/* A Mega 2560 in simavr, for ctypes. The encoder is on pins 2 and 3, which are E4 and E5. */
#include <stdlib.h>
#include <string.h>

#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

enum { CYCLES_PER_MS = 16000, PAINT = 0xA5, PAINTED = 1024, WATCHDOG_RESET = 0x95A8 };

static avr_t *chip;
static char to_chip[4096], from_chip[4096];
static size_t to_size, to_sent, from_size;
static int has_room, phase;
static avr_cycle_count_t loop_began, longest_loop;

static avr_irq_t *uart(int signal) {
    return avr_io_getirq(chip, AVR_IOCTL_UART_GETIRQ('0'), signal);
}

static void on_uart(avr_irq_t *irq, uint32_t value, void *unused) {
    (void)unused;
    if (irq->irq == UART_IRQ_OUTPUT && from_size < sizeof from_chip) from_chip[from_size++] = (char)value;
    if (irq->irq == UART_IRQ_OUT_XON) has_room = 1;
    if (irq->irq == UART_IRQ_OUT_XOFF) has_room = !value;
}

int board_open(const char *path) {
    elf_firmware_t firmware;
    uint32_t flags = 0; /* no echo, and no sleeping */
    memset(&firmware, 0, sizeof firmware);
    if (elf_read_firmware(path, &firmware) || !(chip = avr_make_mcu_by_name("atmega2560"))) return 0;
    avr_init(chip);
    firmware.frequency = CYCLES_PER_MS * 1000;
    avr_load_firmware(chip, &firmware);
    avr_ioctl(chip, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    avr_irq_register_notify(uart(UART_IRQ_OUTPUT), on_uart, NULL);
    avr_irq_register_notify(uart(UART_IRQ_OUT_XON), on_uart, NULL);
    avr_irq_register_notify(uart(UART_IRQ_OUT_XOFF), on_uart, NULL);
    to_size = to_sent = from_size = 0;
    loop_began = longest_loop = 0;
    has_room = 1;
    phase = 2; /* both pins are pulled up */
    memset(chip->data + chip->ramend - PAINTED, PAINT, PAINTED);
    return 1;
}

void board_set(int port, int bit, int level) {
    avr_raise_irq(avr_io_getirq(chip, AVR_IOCTL_IOPORT_GETIRQ(port), bit), level);
}

int board_outputs(int port) {
    avr_ioport_state_t state;
    avr_ioctl(chip, AVR_IOCTL_IOPORT_GETSTATE(port), &state);
    return state.port & state.ddr;
}

/* Whatever was not yet sent is lost. */
void board_send(const char *line) {
    to_size = strlen(strncpy(to_chip, line, sizeof to_chip - 1));
    to_sent = 0;
}

int board_receive(char *into) {
    int size = (int)from_size;
    memcpy(into, from_chip, from_size);
    from_size = 0;
    return size;
}

static void run_until(avr_cycle_count_t cycle) {
    while (chip->cycle < cycle && avr_run(chip) == cpu_Running) {
        /* Each turn of loop() begins by resetting the watchdog. */
        if ((chip->flash[chip->pc] | chip->flash[chip->pc + 1] << 8) == WATCHDOG_RESET) {
            if (loop_began && chip->cycle - loop_began > longest_loop) longest_loop = chip->cycle - loop_began;
            loop_began = chip->cycle;
        }
        if (has_room && to_sent < to_size) avr_raise_irq(uart(UART_IRQ_INPUT), (uint8_t)to_chip[to_sent++]);
    }
}

void board_run_a_millisecond(int counts) {
    avr_cycle_count_t start = chip->cycle;
    for (int count = 0; count < counts; count++) {
        run_until(start + CYCLES_PER_MS * count / counts);
        phase = (phase + 1) & 3;
        board_set('E', 4, phase == 1 || phase == 2);
        board_set('E', 5, phase >= 2);
    }
    run_until(start + CYCLES_PER_MS);
}

int board_longest_loop_us(void) {
    return (int)(longest_loop * 1000 / CYCLES_PER_MS);
}

/* The deepest that the stack has been, by how much of the paint is gone. */
int board_stack_bytes(void) {
    int bytes = PAINTED;
    while (bytes && chip->data[chip->ramend - bytes] == PAINT) bytes--;
    return bytes + 1;
}
