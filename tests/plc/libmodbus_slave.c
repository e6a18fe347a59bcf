/* A libmodbus slave whose "program" is the test: after each request it sends its registers down
 * standard output, and takes them back from standard input. The reply is in input registers 0 to 11 too.
 *
 * Usage: slave rtu DEVICE BASE, or slave tcp PORT BASE
 */
#include <errno.h>
#include <modbus/modbus.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = 122, REPLY_WORDS = 12, UNIT = 9 };

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int is_tcp = strcmp(argv[1], "tcp") == 0;
    modbus_t *bus = is_tcp ? modbus_new_tcp("127.0.0.1", atoi(argv[2])) : modbus_new_rtu(argv[2], 115200, 'N', 8, 1);
    modbus_mapping_t *map = modbus_mapping_new_start_address(0, 0, 0, 0, atoi(argv[3]), WORDS, 0, REPLY_WORDS);
    modbus_set_slave(bus, UNIT);
    int listener = is_tcp ? modbus_tcp_listen(bus, 1) : modbus_connect(bus);
    if (listener < 0) return 1;
    putchar('!');
    fflush(stdout);
    if (is_tcp) modbus_tcp_accept(bus, &listener);

    for (;;) {
        uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
        int size = modbus_receive(bus, request);
        if (size < 0 && is_tcp) {
            modbus_close(bus);
            modbus_tcp_accept(bus, &listener);
        }
        if (size <= 0) continue;
        modbus_reply(bus, request, size, map);
        fwrite(map->tab_registers, 2, WORDS, stdout);
        fflush(stdout);
        if (fread(map->tab_registers, 2, WORDS, stdin) != WORDS) return 0;
        memcpy(map->tab_input_registers, map->tab_registers + WORDS - REPLY_WORDS, 2 * REPLY_WORDS);
    }
}
