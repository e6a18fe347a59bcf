(* The PLC's half of pillgate's Modbus links, in IEC 61131-3 Structured Text.

   It follows controller.py, gate.py, sensors.py and registers.py step for step. Compiled
   by matiec, the compiler of OpenPLC and Beremiz, it matches them scan by scan on a PC. It has not run
   on a real PLC, nor been through CODESYS, TwinCAT or Siemens' tools. See docs/plc.md.
   `pillgate plc programs` makes Siemens SCL and PLCopen XML from it.

   Call one instance of PG_GateController (a belt) or PG_IndexedController (an indexed machine) on
   every scan, with the 122 holding registers that begin at the station's register base. The PC
   writes from offset 0, and reads offsets 110 to 121. A diverter's output is on only for a pass, and
   a jet's is on everywhere else, so the machine ejects by default and on a lost heartbeat. Set the
   outputs to go off when the PLC stops. A jet then ejects nothing, so Ready must stop the feeder.

   The code needs unsigned arithmetic to wrap, and UDINT_TO_DINT to keep the bits. Switch overflow
   traps off for it.

   If you change it, keep to these rules, because compilers differ:
   - Never convert a TIME to a number. Some give milliseconds, and matiec gives seconds.
   - Use FOR only between constants. Beremiz's matiec skips a FOR loop that should run once.
   - Pass only whole variables as VAR_IN_OUT. For an array's element, matiec writes invalid C.
   - Set a function's variables before reading them. In Siemens' SCL they are temporary. *)

TYPE PG_Registers : ARRAY[0..121] OF WORD;
END_TYPE

TYPE PG_Verdict :
STRUCT
    Lane : INT;
    IsPass : BOOL;
    IsEmpty : BOOL; (* proven empty belt *)
    IsNeighbour : BOOL; (* a proven tablet that another's window may admit *)
    Start : UDINT;
    Length : DINT;
END_STRUCT;
END_TYPE

TYPE PG_Request :
STRUCT
    PcRun : UDINT;
    PlcRun : UDINT;
    Sequence : UINT;
    Heartbeat : WORD;
    Acknowledge : BOOL;
    LatchDefectRun : BOOL;
    VerdictCount : INT;
    Verdicts : ARRAY[0..31] OF PG_Verdict;
END_STRUCT;
END_TYPE

TYPE PG_Session :
STRUCT
    Run : UDINT;
    PcRun : UDINT;
    Sequence : UINT;
    Heartbeat : WORD;
    NowMs : UDINT;
    LastBeatMs : UDINT;
    Beating : BOOL;
    Taken : BOOL;
    Latched : WORD;
    Standing : WORD;
    WasReleased : BOOL; (* the acknowledge input, in the last scan *)
    IsPressed : BOOL;
    PressedMs : UDINT;
    PressedOn : WORD; (* what was latched then *)
    Position : UDINT;
    Opened : UINT;
    Dropped : UINT;
    Sensed : UINT;
END_STRUCT;
END_TYPE

TYPE PG_Window :
STRUCT
    Start : UDINT;
    Length : DINT;
    Used : BOOL;
    IsPass : BOOL;
    IsEmpty : BOOL;
    IsNeighbour : BOOL;
    IsMet : BOOL; (* its tablet has gone through the gate's beam *)
END_STRUCT;
END_TYPE

TYPE PG_Lane :
STRUCT
    Windows : ARRAY[0..15] OF PG_Window;
    WindowCount : INT;
    Rejects : ARRAY[0..15] OF UDINT; (* where each unconfirmed one met the gate *)
    Pitches : ARRAY[0..15] OF DINT; (* and its Pitch *)
    RejectCount : INT;
    InChute : BOOL;
    ChuteSince : UDINT; (* where the latest object broke the chute's beam *)
    HasSpare : BOOL; (* something came down the chute while no reject was awaited *)
    AtGate : BOOL;
    HasCleared : BOOL;
    Cleared : UDINT; (* where the gate's beam last cleared *)
    WithoutAGap : INT;
    Front : UDINT; (* this and the rest are of the object in the gate's beam *)
    Pitch : DINT; (* from the front of an object close ahead of it; 0 if there was none *)
    HasTail : BOOL;
    Tail : UDINT; (* of the tablet that it is taken for *)
    HasPass : BOOL;
    WasInReach : BOOL;
    IsBooked : BOOL; (* the chute awaits it *)
    MayBeBlownOff : BOOL; (* it stood in front of a jet *)
END_STRUCT;
END_TYPE

TYPE PG_Belt : ARRAY[0..15] OF PG_Lane;
END_TYPE

TYPE PG_Reckoning :
STRUCT
    IsMoving : BOOL;
    AdvancedMs : UDINT;
    EarlierCounts : DINT;
    EarlierMs : DINT;
    LatestCounts : DINT;
    LatestMs : DINT;
    Missed : DINT; (* the fewest counts that the belt is ahead *)
    IsWatching : BOOL;
    ExplainedMs : UDINT;
END_STRUCT;
END_TYPE

(* ---- Numbers and time ---- *)

(* How far one wrapping number is past another; negative if it is behind. *)
FUNCTION PG_Ahead : DINT
VAR_INPUT
    Value : UDINT;
    Origin : UDINT;
END_VAR
PG_Ahead := UDINT_TO_DINT(Value - Origin);
END_FUNCTION

FUNCTION PG_HasBit : BOOL
VAR_INPUT
    Bits : WORD;
    Place : INT;
END_VAR
PG_HasBit := (SHR(Bits, Place) AND WORD#1) <> WORD#0;
END_FUNCTION

FUNCTION PG_BitCount : UINT
VAR_INPUT
    Bits : WORD;
END_VAR
VAR
    I : INT;
    Sum : UINT;
END_VAR
Sum := 0;
FOR I := 0 TO 15 DO
    Sum := Sum + BOOL_TO_UINT(PG_HasBit(Bits, I));
END_FOR;
PG_BitCount := Sum;
END_FUNCTION

(* Milliseconds that wrap. The standard has no system clock, so this is built on a timer. Nor does it
   give a unit to a TIME that is converted to a number, so they are counted by comparing TIME with TIME. *)
FUNCTION_BLOCK PG_Clock
VAR_OUTPUT
    NowMs : UDINT;
END_VAR
VAR
    Lap : TON;
    Counted : TIME; (* the whole seconds of this lap that are in CountedMs *)
    CountedMs : UDINT;
    Rest : TIME;
END_VAR
Lap(IN := TRUE, PT := T#24H);
WHILE Lap.ET - Counted >= T#1S DO
    Counted := Counted + T#1S;
    CountedMs := CountedMs + 1000;
END_WHILE;
(* The part of a second is counted afresh in each scan, so that a rounded T#1MS cannot add up to a drift. *)
Rest := Lap.ET - Counted;
NowMs := CountedMs;
WHILE Rest >= T#25MS DO
    Rest := Rest - T#25MS;
    NowMs := NowMs + 25;
END_WHILE;
WHILE Rest >= T#1MS DO
    Rest := Rest - T#1MS;
    NowMs := NowMs + 1;
END_WHILE;
(* A timer stops at its PT, so begin a new lap long before that. *)
IF Lap.ET >= T#1H THEN
    Counted := T#0S;
    CountedMs := NowMs;
    Lap(IN := FALSE, PT := T#24H);
    Lap(IN := TRUE, PT := T#24H);
END_IF;
END_FUNCTION_BLOCK

(* ---- The register map ---- *)

(* CRC-16/CCITT-FALSE, high byte first. *)
FUNCTION PG_CheckWord : WORD
VAR_IN_OUT
    Words : PG_Registers;
END_VAR
VAR_INPUT
    FromWord : INT;
    ToWord : INT;
END_VAR
VAR
    I : INT;
    Shift : INT;
    Sum : WORD;
    Mix : WORD;
END_VAR
Sum := 16#FFFF;
I := FromWord;
WHILE I <= ToWord DO
    FOR Shift := 8 TO 0 BY -8 DO
        Mix := (SHR(Sum, 8) XOR SHR(Words[I], Shift)) AND 16#00FF;
        Mix := Mix XOR SHR(Mix, 4);
        Sum := SHL(Sum, 8) XOR SHL(Mix, 12) XOR SHL(Mix, 5) XOR Mix;
    END_FOR;
    I := I + 1;
END_WHILE;
PG_CheckWord := Sum;
END_FUNCTION

FUNCTION PG_Join : UDINT
VAR_INPUT
    Word0 : WORD;
    Word1 : WORD;
    HighWordFirst : BOOL;
END_VAR
IF HighWordFirst THEN
    PG_Join := WORD_TO_UDINT(Word0) * 65536 + WORD_TO_UDINT(Word1);
ELSE
    PG_Join := WORD_TO_UDINT(Word1) * 65536 + WORD_TO_UDINT(Word0);
END_IF;
END_FUNCTION

FUNCTION PG_Split : WORD
VAR_INPUT
    Value : UDINT;
    HighWord : BOOL;
END_VAR
IF HighWord THEN
    PG_Split := UDINT_TO_WORD(Value / 65536);
ELSE
    PG_Split := UDINT_TO_WORD(Value MOD 65536);
END_IF;
END_FUNCTION

(* FALSE unless the request is whole. *)
FUNCTION PG_DecodeRequest : BOOL
VAR_IN_OUT
    Words : PG_Registers;
    Request : PG_Request;
END_VAR
VAR_INPUT
    HighWordFirst : BOOL;
END_VAR
VAR
    I : INT;
    Place : INT;
    Furthest : UDINT;
END_VAR
PG_DecodeRequest := FALSE;
IF WORD_TO_UINT(Words[6]) > 32 THEN
    RETURN;
END_IF;
Place := 9 + 3 * WORD_TO_INT(Words[6]);
IF Words[Place] <> Words[0] OR Words[Place + 1] <> PG_CheckWord(Words, 0, Place) THEN
    RETURN;
END_IF;
Request.Sequence := WORD_TO_UINT(Words[0]);
Request.PcRun := PG_Join(Words[1], Words[2], HighWordFirst);
Request.PlcRun := PG_Join(Words[3], Words[4], HighWordFirst);
Request.Heartbeat := Words[5] AND 16#00FF;
Request.Acknowledge := PG_HasBit(Words[5], 8);
Request.LatchDefectRun := PG_HasBit(Words[5], 9);
Request.VerdictCount := WORD_TO_INT(Words[6]);
Furthest := PG_Join(Words[7], Words[8], HighWordFirst);
I := 0;
WHILE I < Request.VerdictCount DO
    Place := 9 + 3 * I;
    Request.Verdicts[I].Lane := WORD_TO_INT(Words[Place] AND 16#00FF);
    Request.Verdicts[I].IsPass := (Words[Place] AND 16#FF00) = 16#0100;
    Request.Verdicts[I].IsEmpty := (Words[Place] AND 16#FF00) = 16#0400;
    Request.Verdicts[I].IsNeighbour := (Words[Place] AND 16#FF00) = 16#0800;
    Request.Verdicts[I].Start := Furthest - WORD_TO_UDINT(Words[Place + 1]);
    Request.Verdicts[I].Length := WORD_TO_DINT(Words[Place + 2]);
    I := I + 1;
END_WHILE;
PG_DecodeRequest := TRUE;
END_FUNCTION

(* ---- The session, which both controllers share ---- *)

FUNCTION PG_IsReady : BOOL
VAR_IN_OUT
    Session : PG_Session;
END_VAR
PG_IsReady := Session.Beating AND Session.Latched = WORD#0;
END_FUNCTION

(* TRUE if the caller must void its passes. *)
FUNCTION PG_BeginScan : BOOL
VAR_IN_OUT
    Session : PG_Session;
END_VAR
VAR_INPUT
    NowMs : UDINT;
    BinFull : BOOL;
    LowAir : BOOL;
    Button : BOOL;
END_VAR
Session.NowMs := NowMs;
(* Remembered, or the clock's wrap would bring a dead heartbeat back. *)
IF PG_Ahead(NowMs, Session.LastBeatMs) > 250 THEN
    Session.Beating := FALSE;
END_IF;
(* A press that the PC missed must not clear anything later. A button jammed at power-up is no press. *)
IF PG_Ahead(NowMs, Session.PressedMs) > 500 THEN
    Session.IsPressed := FALSE;
END_IF;
IF Button AND Session.WasReleased THEN
    Session.IsPressed := TRUE;
    Session.PressedMs := NowMs;
    Session.PressedOn := Session.Latched;
END_IF;
Session.WasReleased := NOT Button;
Session.Standing := SHL(BOOL_TO_WORD(BinFull), 13) OR SHL(BOOL_TO_WORD(LowAir), 14);
Session.Latched := Session.Latched OR Session.Standing;
PG_BeginScan := NOT PG_IsReady(Session);
END_FUNCTION

(* A new run id makes every earlier message worthless. The caller must void its passes. *)
FUNCTION PG_BeginRun : BOOL
VAR_IN_OUT
    Session : PG_Session;
END_VAR
Session.Run := Session.Run + 1;
IF Session.Run = 0 THEN
    Session.Run := 1;
END_IF;
PG_BeginRun := TRUE;
END_FUNCTION

(* Leaves the two steps that differ between the controllers to the caller: void, then take. *)
FUNCTION_BLOCK PG_Hear
VAR_IN_OUT
    Session : PG_Session;
    Request : PG_Request;
END_VAR
VAR_INPUT
    IsWhole : BOOL;
END_VAR
VAR_OUTPUT
    MustVoid : BOOL;
    MayTake : BOOL;
END_VAR
VAR
    Gap : UINT;
END_VAR
MustVoid := FALSE;
MayTake := FALSE;
IF NOT IsWhole THEN
    RETURN;
END_IF;
Gap := Request.Sequence - Session.Sequence;
IF Request.PcRun <> Session.PcRun THEN
    MustVoid := PG_BeginRun(Session);
    Session.PcRun := Request.PcRun;
    Session.Heartbeat := Request.Heartbeat;
    Session.Beating := FALSE;
ELSIF Gap = 0 OR Gap >= 32768 THEN
    RETURN; (* old news, such as the request that the last scan heard *)
END_IF;
Session.Sequence := Request.Sequence;
Session.Taken := FALSE;
IF Request.PlcRun = Session.Run THEN
    IF Request.Heartbeat <> Session.Heartbeat THEN
        Session.Heartbeat := Request.Heartbeat;
        Session.LastBeatMs := Session.NowMs;
        Session.Beating := TRUE;
    END_IF;
    IF Request.Acknowledge THEN
        Session.Latched := Session.Standing;
        Session.IsPressed := FALSE;
    END_IF;
    IF Request.LatchDefectRun THEN
        Session.Latched := Session.Latched OR 16#0100; (* DEFECT_RUN *)
    END_IF;
    MayTake := PG_IsReady(Session);
END_IF;
END_FUNCTION_BLOCK

(* A read that catches the reply half written fails its check word, and the PC asks again. *)
FUNCTION PG_Reply : BOOL
VAR_IN_OUT
    Words : PG_Registers;
    Session : PG_Session;
END_VAR
VAR_INPUT
    State : WORD;
    HighWordFirst : BOOL;
END_VAR
Words[110] := UINT_TO_WORD(Session.Sequence);
Words[111] := PG_Split(Session.PcRun, HighWordFirst);
Words[112] := PG_Split(Session.PcRun, NOT HighWordFirst);
Words[113] := PG_Split(Session.Run, HighWordFirst);
Words[114] := PG_Split(Session.Run, NOT HighWordFirst);
Words[115] := PG_Split(Session.Position, HighWordFirst);
Words[116] := PG_Split(Session.Position, NOT HighWordFirst);
(* Nobody has seen an alarm that came after the press. *)
Words[117] := State OR Session.Latched OR BOOL_TO_WORD(Session.Taken)
    OR SHL(BOOL_TO_WORD(PG_IsReady(Session)), 2)
    OR SHL(BOOL_TO_WORD(Session.IsPressed AND Session.Latched = Session.PressedOn), 7);
Words[118] := UINT_TO_WORD(Session.Opened);
Words[119] := UINT_TO_WORD(Session.Dropped);
Words[120] := UINT_TO_WORD(Session.Sensed);
Words[121] := PG_CheckWord(Words, 110, 120);
PG_Reply := TRUE;
END_FUNCTION

(* ---- A moving belt ---- *)

FUNCTION PG_Void : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Belt : PG_Belt;
END_VAR
VAR
    N : INT;
    I : INT;
END_VAR
FOR N := 0 TO 15 DO
    I := 0;
    WHILE I < Belt[N].WindowCount DO
        IF Belt[N].Windows[I].IsPass AND NOT Belt[N].Windows[I].Used THEN
            Session.Dropped := Session.Dropped + 1;
        END_IF;
        I := I + 1;
    END_WHILE;
    Belt[N].WindowCount := 0;
    (* The object in the beam has lost its window, and may land in either bin. *)
    Belt[N].HasTail := FALSE;
    Belt[N].HasPass := FALSE;
    Belt[N].IsBooked := TRUE;
END_FOR;
PG_Void := TRUE;
END_FUNCTION

FUNCTION PG_StopReckoning : BOOL
VAR_IN_OUT
    Pace : PG_Reckoning;
END_VAR
Pace.IsMoving := FALSE;
Pace.EarlierCounts := 0;
Pace.EarlierMs := 1;
Pace.LatestCounts := 0;
Pace.LatestMs := 1;
PG_StopReckoning := TRUE;
END_FUNCTION

(* How many counts the belt is ahead of its counter, if it has kept its pace. The pace is that of the
   stride before last, as a dying encoder cuts the last one short. The limits keep it within 32 bits. *)
FUNCTION PG_Reckon : DINT
VAR_IN_OUT
    Pace : PG_Reckoning;
END_VAR
VAR_INPUT
    Advance : DINT;
    NowMs : UDINT;
    StallMs : DINT;
END_VAR
VAR
    Since : DINT;
    Elapsed : DINT;
    Expected : DINT;
    Done : BOOL;
END_VAR
Since := PG_Ahead(NowMs, Pace.AdvancedMs);
IF Advance > 0 THEN
    IF Pace.IsMoving THEN
        (* The extra millisecond allows for a clock that counts only whole ones. *)
        Expected := Pace.EarlierCounts * Pace.LatestMs / (Pace.EarlierMs + 1);
        (* No belt halves its speed in one stride, so such a stride goes on rather than set the pace. *)
        IF Since <> 0 AND 2 * Pace.LatestCounts >= Expected THEN
            Pace.EarlierCounts := Pace.LatestCounts;
            Pace.EarlierMs := Pace.LatestMs;
            Pace.LatestCounts := 0;
            Pace.LatestMs := 0;
        END_IF;
        Pace.LatestCounts := LIMIT(0, Pace.LatestCounts + LIMIT(0, Advance, 65535), 65535);
        Pace.LatestMs := LIMIT(1, Pace.LatestMs + LIMIT(0, Since, 10000), 10000);
    END_IF;
    Pace.IsMoving := TRUE;
    Pace.AdvancedMs := NowMs;
    Since := 0;
END_IF;
Elapsed := Pace.LatestMs + LIMIT(0, Since, 10000);
Pace.Missed := Pace.EarlierCounts * Elapsed / (Pace.EarlierMs + 1) - Pace.LatestCounts;
Expected := Pace.EarlierCounts * Elapsed / Pace.EarlierMs;
PG_Reckon := LIMIT(0, Expected - Pace.LatestCounts, Expected);
IF Since > StallMs THEN
    (* A real stop comes from a crawl. Counting ends at a stall, so what was missed stands for more. *)
    Pace.Missed := 4 * LIMIT(0, Pace.Missed, 65535);
    Done := PG_StopReckoning(Pace);
END_IF;
END_FUNCTION

(* At a crawl, an encoder that dies looks just like a belt that stops. Only the drive can tell which.
   TRUE once, when the counter has stood for too long under a running drive. *)
FUNCTION PG_HasDroppedOut : BOOL
VAR_IN_OUT
    Pace : PG_Reckoning;
END_VAR
VAR_INPUT
    IsExplained : BOOL;
    NowMs : UDINT;
    StallMs : DINT;
END_VAR
PG_HasDroppedOut := FALSE;
IF IsExplained THEN
    Pace.IsWatching := TRUE;
    Pace.ExplainedMs := NowMs;
ELSIF Pace.IsWatching AND PG_Ahead(NowMs, Pace.ExplainedMs) > StallMs THEN
    Pace.IsWatching := FALSE;
    PG_HasDroppedOut := TRUE;
END_IF;
END_FUNCTION

(* ---- The sensors ----

   A window tells where its tablet's tail is, but not its front: a slow gate opens early, and a jet rests over
   empty belt. So an object is taken for the next tablet that is due, and its tail proves that right or not. *)

(* One tablet may have two windows: as a neighbour, and its own pass. *)
FUNCTION PG_IsInBeam : BOOL
VAR_IN_OUT
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Slot : INT;
    Slip : DINT;
END_VAR
VAR
    Apart : DINT;
END_VAR
Apart := UDINT_TO_DINT(Lane.Windows[Slot].Start + DINT_TO_UDINT(Lane.Windows[Slot].Length) - Lane.Tail);
PG_IsInBeam := Lane.HasTail AND Apart >= -(Slip / 2) AND Apart <= Slip / 2;
END_FUNCTION

FUNCTION PG_IsPassed : BOOL
VAR_IN_OUT
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Slip : DINT;
END_VAR
VAR
    I : INT;
END_VAR
PG_IsPassed := FALSE;
I := 0;
WHILE I < Lane.WindowCount DO
    IF Lane.Windows[I].IsPass AND NOT Lane.Windows[I].IsMet AND PG_IsInBeam(Lane, I, Slip) THEN
        PG_IsPassed := TRUE;
    END_IF;
    I := I + 1;
END_WHILE;
END_FUNCTION

FUNCTION PG_MarkMet : BOOL
VAR_IN_OUT
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Slip : DINT;
END_VAR
VAR
    I : INT;
END_VAR
I := 0;
WHILE I < Lane.WindowCount DO
    IF PG_IsInBeam(Lane, I, Slip) THEN
        Lane.Windows[I].IsMet := TRUE;
    END_IF;
    I := I + 1;
END_WHILE;
PG_MarkMet := TRUE;
END_FUNCTION

FUNCTION PG_Book : BOOL
VAR_IN_OUT
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Confirm : DINT;
END_VAR
IF NOT Lane.IsBooked AND Confirm <> 0 AND Lane.RejectCount < 16 THEN
    Lane.Rejects[Lane.RejectCount] := Lane.Front;
    Lane.Pitches[Lane.RejectCount] := Lane.Pitch;
    Lane.RejectCount := Lane.RejectCount + 1;
END_IF;
Lane.IsBooked := TRUE;
PG_Book := TRUE;
END_FUNCTION

FUNCTION PG_Forget : BOOL
VAR_IN_OUT
    Lane : PG_Lane;
END_VAR
Lane.HasTail := FALSE;
Lane.HasPass := FALSE;
Lane.IsBooked := TRUE;
PG_Forget := TRUE;
END_FUNCTION

FUNCTION PG_BeginObject : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Front : UDINT;
    IsClose : BOOL;
END_VAR
Session.Sensed := Session.Sensed + 1;
Lane.Pitch := PG_Ahead(Front, Lane.Front);
IF NOT IsClose OR Lane.Pitch < 0 OR Lane.Pitch > 65535 THEN
    Lane.Pitch := 0;
END_IF;
Lane.Front := Front;
Lane.WasInReach := FALSE;
Lane.IsBooked := FALSE;
Lane.MayBeBlownOff := FALSE;
Lane.HasSpare := FALSE;
PG_BeginObject := TRUE;
END_FUNCTION

(* Of the tablets whose windows have begun, the one whose tail comes first. *)
FUNCTION PG_TakeForTablet : BOOL
VAR_IN_OUT
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Front : UDINT;
    Position : UDINT;
    Slip : DINT;
    MayBeEarly : BOOL;
END_VAR
VAR
    I : INT;
    Early : DINT;
    Tail : UDINT;
END_VAR
Lane.HasTail := FALSE;
Lane.HasPass := FALSE; (* until PG_Follow has looked *)
I := 0;
WHILE I < Lane.WindowCount DO
    (* A quick valve leaves less room before the front than the position error needs. *)
    Early := 0;
    IF MayBeEarly OR Lane.Windows[I].IsNeighbour THEN
        Early := Slip / 2;
    END_IF;
    Tail := Lane.Windows[I].Start + DINT_TO_UDINT(Lane.Windows[I].Length);
    IF NOT (Lane.Windows[I].IsEmpty OR Lane.Windows[I].IsMet)
        AND PG_Ahead(Front, Lane.Windows[I].Start) >= -Early AND PG_Ahead(Position, Tail) <= 0 THEN
        IF NOT Lane.HasTail OR PG_Ahead(Tail, Lane.Tail) < 0 THEN
            Lane.Tail := Tail;
        END_IF;
        Lane.HasTail := TRUE;
    END_IF;
    I := I + 1;
END_WHILE;
PG_TakeForTablet := TRUE;
END_FUNCTION

(* No gap came after the tablet, so another object touches it. FALSE if that cannot be. *)
FUNCTION PG_RunOn : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Slip : DINT;
END_VAR
VAR
    Tail : UDINT;
    HadPass : BOOL;
    Done : BOOL;
END_VAR
Tail := Lane.Tail;
HadPass := Lane.HasPass;
Done := PG_MarkMet(Lane, Slip);
Done := PG_TakeForTablet(Lane, Tail, Session.Position, Slip, TRUE);
(* Touching tablets break the beam only once, but so does a cut wire. *)
Lane.WithoutAGap := LIMIT(0, Lane.WithoutAGap + 1, 64);
PG_RunOn := FALSE;
IF (Lane.HasTail OR NOT HadPass) AND Lane.WithoutAGap < 64 THEN
    Done := PG_BeginObject(Session, Lane, Tail, TRUE);
    Lane.WasInReach := HadPass;
    PG_RunOn := TRUE;
END_IF;
END_FUNCTION

FUNCTION PG_Follow : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Slip : DINT;
    Closing : DINT;
    Confirm : DINT;
END_VAR
VAR
    I : INT;
    Depth : DINT;
    IsInReach : BOOL;
    Done : BOOL;
END_VAR
IsInReach := FALSE;
I := 0;
WHILE I < Lane.WindowCount DO
    Depth := PG_Ahead(Session.Position, Lane.Windows[I].Start);
    IF NOT Lane.Windows[I].IsNeighbour AND Depth >= 0 AND Depth <= Lane.Windows[I].Length + Closing THEN
        IsInReach := TRUE;
    END_IF;
    I := I + 1;
END_WHILE;
Lane.WasInReach := Lane.WasInReach OR IsInReach;
IF Lane.HasTail THEN
    IF PG_IsPassed(Lane, Slip) THEN (* a pass may come after its tablet was called a neighbour *)
        Lane.HasPass := TRUE;
    END_IF;
ELSIF IsInReach THEN
    Lane.IsBooked := TRUE;
    Session.Latched := Session.Latched OR 16#0800; (* PASS_MET_TWO *)
ELSE
    Done := PG_Book(Lane, Confirm);
END_IF;
PG_Follow := TRUE;
END_FUNCTION

FUNCTION PG_Leave : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Slip : DINT;
    Confirm : DINT;
END_VAR
VAR
    Late : DINT;
    Done : BOOL;
END_VAR
Late := PG_Ahead(Session.Position, Lane.Tail);
IF Late >= -Slip OR (Lane.MayBeBlownOff AND Lane.WasInReach) THEN
    Done := PG_MarkMet(Lane, Slip);
    IF Late > Slip AND Lane.HasPass THEN
        Session.Latched := Session.Latched OR 16#1000; (* BELT_SLIP *)
    END_IF;
ELSIF Lane.WasInReach AND Lane.HasPass THEN
    Session.Latched := Session.Latched OR 16#1000; (* BELT_SLIP *)
ELSIF Lane.WasInReach THEN
    Session.Latched := Session.Latched OR 16#0800; (* PASS_MET_TWO *)
ELSIF NOT Lane.HasSpare THEN (* it was a reject, just ahead of that tablet *)
    Done := PG_Book(Lane, Confirm);
END_IF;
PG_Leave := PG_Forget(Lane);
END_FUNCTION

FUNCTION PG_WatchGate : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Beam : BOOL;
    Slip : DINT;
    Closing : DINT;
    Confirm : DINT;
    Jet : BOOL;
END_VAR
VAR
    Came : BOOL;
    Went : BOOL;
    Position : UDINT;
    Gap : DINT;
    Done : BOOL;
END_VAR
PG_WatchGate := TRUE;
Position := Session.Position;
Came := Beam AND NOT Lane.AtGate;
Went := Lane.AtGate AND NOT Beam;
Lane.AtGate := Beam;
IF Went THEN
    Lane.HasCleared := TRUE;
    Lane.Cleared := Position;
    IF Lane.HasTail THEN
        Done := PG_Leave(Session, Lane, Slip, Confirm);
    END_IF;
END_IF;
IF NOT Beam THEN
    RETURN;
END_IF;
IF Came THEN
    Lane.WithoutAGap := 0;
    Gap := PG_Ahead(Position, Lane.Cleared);
    Done := PG_BeginObject(Session, Lane, Position, Lane.HasCleared AND Gap >= 0 AND Gap <= Slip);
    Done := PG_TakeForTablet(Lane, Position, Position, Slip, Jet);
ELSIF NOT Lane.HasTail THEN
    (* A neighbour may touch a reject. A tablet with a pass may not. *)
    Done := PG_TakeForTablet(Lane, Position, Position, Slip, Jet);
    IF PG_IsPassed(Lane, Slip) THEN
        Lane.HasTail := FALSE;
    END_IF;
ELSIF PG_Ahead(Position, Lane.Tail) > Slip THEN
    IF NOT PG_RunOn(Session, Lane, Slip) THEN
        Done := PG_Forget(Lane);
        Session.Latched := Session.Latched OR 16#1000; (* BELT_SLIP *)
        RETURN;
    END_IF;
END_IF;
Done := PG_Follow(Session, Lane, Slip, Closing, Confirm);
END_FUNCTION

FUNCTION PG_WatchChute : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Beam : BOOL;
    Confirm : DINT;
END_VAR
VAR
    Came : BOOL;
    Broken : DINT;
    I : INT;
END_VAR
PG_WatchChute := TRUE;
Came := Beam AND NOT Lane.InChute;
Lane.InChute := Beam;
IF Came THEN
    Lane.ChuteSince := Session.Position;
END_IF;
IF Lane.RejectCount = 0 THEN
    Lane.HasSpare := Lane.HasSpare OR Came;
    RETURN;
END_IF;
Broken := PG_Ahead(Session.Position, Lane.ChuteSince);
IF NOT Came AND Beam AND Lane.Pitches[0] > 0 AND Lane.Pitches[0] <= Broken AND Broken <= Confirm THEN
    (* The beam is broken for too long for the object ahead alone, but not for as long as by a jam. *)
    Lane.ChuteSince := Lane.ChuteSince + DINT_TO_UDINT(Lane.Pitches[0]);
ELSIF NOT Came THEN
    IF PG_Ahead(Session.Position, Lane.Rejects[0]) <= Confirm THEN
        RETURN;
    END_IF;
    Session.Latched := Session.Latched OR 16#0200; (* REJECT_NOT_CONFIRMED *)
END_IF;
Lane.RejectCount := Lane.RejectCount - 1;
I := 0;
WHILE I < Lane.RejectCount DO
    Lane.Rejects[I] := Lane.Rejects[I + 1];
    Lane.Pitches[I] := Lane.Pitches[I + 1];
    I := I + 1;
END_WHILE;
END_FUNCTION

(* ---- The windows, and the belt's controller ---- *)

(* TRUE if one of the lane's windows opens its gate. *)
FUNCTION PG_Retire : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Lane : PG_Lane;
END_VAR
VAR_INPUT
    Slip : DINT;
    Closing : DINT;
    IsMoving : BOOL;
    Lead : DINT;
END_VAR
VAR
    I : INT;
    Kept : INT;
    Depth : DINT;
    Held : PG_Window;
END_VAR
PG_Retire := FALSE;
Kept := 0;
I := 0;
WHILE I < Lane.WindowCount DO
    Held := Lane.Windows[I];
    Depth := PG_Ahead(Session.Position, Held.Start);
    IF Depth >= 0 AND Depth <= Held.Length - Lead AND NOT Held.IsNeighbour THEN
        (* A dead encoder must not hold a gate open. A pass of length 0 fires one on a standing belt. *)
        IF IsMoving OR (Held.IsPass AND Held.Length = 0) THEN
            PG_Retire := TRUE;
        END_IF;
    ELSIF Depth > Held.Length AND NOT Held.Used THEN
        Held.Used := TRUE;
        Session.Opened := Session.Opened + BOOL_TO_UINT(Held.IsPass);
    END_IF;
    IF Depth <= Held.Length + Closing THEN
        Lane.Windows[Kept] := Held;
        Kept := Kept + 1;
    ELSIF Slip <> 0 AND Held.IsPass AND NOT Held.IsMet AND NOT PG_IsInBeam(Lane, I, Slip) THEN
        Session.Latched := Session.Latched OR 16#0400; (* PASS_MET_NOTHING *)
    END_IF;
    I := I + 1;
END_WHILE;
Lane.WindowCount := Kept;
END_FUNCTION

(* All or none, because a window may admit a tablet that only another one tells of. *)
FUNCTION PG_Take : BOOL
VAR_IN_OUT
    Session : PG_Session;
    Belt : PG_Belt;
    Request : PG_Request;
END_VAR
VAR_INPUT
    Lanes : INT;
END_VAR
VAR
    N : INT;
    I : INT;
    Slot : INT;
    Wanted : ARRAY[0..15] OF INT;
END_VAR
PG_Take := FALSE;
FOR N := 0 TO 15 DO
    Wanted[N] := Belt[N].WindowCount;
END_FOR;
I := 0;
WHILE I < Request.VerdictCount DO
    IF Request.Verdicts[I].IsPass OR Request.Verdicts[I].IsEmpty OR Request.Verdicts[I].IsNeighbour THEN
        N := Request.Verdicts[I].Lane;
        IF N >= Lanes OR PG_Ahead(Request.Verdicts[I].Start, Session.Position) < 0 THEN
            RETURN;
        END_IF;
        Wanted[N] := Wanted[N] + 1;
        IF Wanted[N] > 16 THEN
            RETURN;
        END_IF;
    END_IF;
    I := I + 1;
END_WHILE;
I := 0;
WHILE I < Request.VerdictCount DO
    IF Request.Verdicts[I].IsPass OR Request.Verdicts[I].IsEmpty OR Request.Verdicts[I].IsNeighbour THEN
        N := Request.Verdicts[I].Lane;
        Slot := Belt[N].WindowCount;
        Belt[N].Windows[Slot].Start := Request.Verdicts[I].Start;
        Belt[N].Windows[Slot].Length := Request.Verdicts[I].Length;
        Belt[N].Windows[Slot].Used := FALSE;
        Belt[N].Windows[Slot].IsPass := Request.Verdicts[I].IsPass;
        Belt[N].Windows[Slot].IsEmpty := Request.Verdicts[I].IsEmpty;
        Belt[N].Windows[Slot].IsNeighbour := Request.Verdicts[I].IsNeighbour;
        Belt[N].Windows[Slot].IsMet := FALSE;
        Belt[N].WindowCount := Slot + 1;
    END_IF;
    I := I + 1;
END_WHILE;
PG_Take := TRUE;
END_FUNCTION

FUNCTION_BLOCK PG_GateController
VAR_IN_OUT
    Registers : PG_Registers;
END_VAR
VAR_INPUT
    (* Settings, which must agree with the station's. Distances are in counts. *)
    HighWordFirst : BOOL := TRUE;
    RunSeed : UDINT; (* such as the date in seconds, so that a cold start repeats no run id *)
    Lanes : INT := 1; (* 1 to 16 *)
    MostStep : DINT; (* the most that the belt can advance in one scan; nothing passes until it is set *)
    Rollback : DINT; (* how far the belt may roll back without voiding the passes *)
    Slip : DINT; (* how far a tail may be from its window's end; 0 if the gates have no sensors *)
    Closing : DINT; (* belt that goes by while a gate closes, with one scan *)
    Confirm : DINT; (* belt within which a reject must show in its chute; 0 if there are no sensors *)
    StallMs : DINT := 20; (* how long the position may stand before the gates shut *)

    (* It must wrap at 32 bits. Read it in this scan, no earlier than the registers. *)
    BeltCounter : UDINT;
    AtSpeed : BOOL := TRUE; (* leave it where the counter is an encoder's *)
    (* From when the drive is told to stop until the belt runs again. Without it, a stop voids the passes. *)
    DriveStopped : BOOL;
    GateBeams : WORD; (* a bit for each lane, set while an object breaks the beam *)
    ChuteBeams : WORD;
    BinFull : BOOL;
    LowAir : BOOL;
    Acknowledge : BOOL; (* a push-button or an HMI's bit; the PC hears of its rise, and clears the alarms *)

    Jet : BOOL; (* a setting: an output blows a tablet off the belt, where a diverter's lets it pass *)
    AirOk : BOOL; (* jets need it, so that a missing wire means low air *)
END_VAR
VAR_OUTPUT
    Gates : WORD; (* a bit for each output to energise: a diverter's to pass, and a jet's to blow *)
    Ready : BOOL;
    Alarms : WORD;
END_VAR
VAR RETAIN
    KeptRun : UDINT;
    KeptLatches : WORD;
END_VAR
VAR
    Started : BOOL;
    Clock : PG_Clock;
    Hear : PG_Hear;
    Session : PG_Session;
    Request : PG_Request;
    Snapshot : PG_Registers;
    Belt : PG_Belt;
    Lane : PG_Lane;
    LaneCount : INT;
    WasAtSpeed : BOOL := TRUE;
    Advance : DINT;
    HasJumped : BOOL;
    IsLost : BOOL;
    IsAtFurthest : BOOL;
    Pace : PG_Reckoning;
    Lead : DINT;
    IsWhole : BOOL;
    InWindow : WORD;
    AllLanes : WORD;
    N : INT;
    Done : BOOL; (* some compilers refuse a call whose result is dropped *)
END_VAR
IF NOT Started THEN
    Started := TRUE;
    Session.Run := KeptRun + 65536 + RunSeed;
    Session.Latched := KeptLatches;
    Session.Position := BeltCounter;
    LaneCount := LIMIT(0, Lanes, 16);
    Done := PG_StopReckoning(Pace);
END_IF;

(* The Modbus server may write at any moment, so the check and the use share one copy. *)
Snapshot := Registers;

(* Scan *)
Clock();
IF PG_BeginScan(Session, Clock.NowMs, BinFull, LowAir OR (Jet AND NOT AirOk), Acknowledge) THEN
    Done := PG_Void(Session, Belt);
END_IF;
(* The position is the furthest that the belt has been, so a little roll-back changes nothing. *)
Advance := PG_Ahead(BeltCounter, Session.Position);
Lead := PG_Reckon(Pace, Advance, Session.NowMs, StallMs);
IsLost := PG_HasDroppedOut(Pace, Advance > 0 OR DriveStopped, Session.NowMs, StallMs);
(* A jump either way, or a stop too sudden for a belt, would move the held passes on to other tablets. *)
HasJumped := Advance < -Rollback OR Advance > MostStep OR Pace.Missed > MostStep;
IsLost := IsLost OR HasJumped OR AtSpeed <> WasAtSpeed;
IF IsLost THEN
    WasAtSpeed := AtSpeed;
    Done := PG_StopReckoning(Pace);
    Done := PG_BeginRun(Session);
    Done := PG_Void(Session, Belt);
END_IF;
IsAtFurthest := IsLost OR Advance >= 0;
IF IsAtFurthest THEN
    Session.Position := BeltCounter;
END_IF;
InWindow := 0;
AllLanes := 0;
N := 0;
WHILE N < LaneCount DO
    Lane := Belt[N];
    IF Slip <> 0 THEN
        Lane.MayBeBlownOff := Lane.MayBeBlownOff OR (Jet AND NOT Pace.IsMoving);
        IF IsAtFurthest THEN
            Done := PG_WatchGate(Session, Lane, PG_HasBit(GateBeams, N), Slip, Closing, Confirm, Jet);
        END_IF;
        Done := PG_WatchChute(Session, Lane, PG_HasBit(ChuteBeams, N), Confirm);
    END_IF;
    IF PG_Retire(Session, Lane, Slip, Closing, Pace.IsMoving, Lead) THEN
        InWindow := InWindow OR SHL(WORD#1, N);
    END_IF;
    AllLanes := AllLanes OR SHL(WORD#1, N);
    Belt[N] := Lane;
    N := N + 1;
END_WHILE;
Gates := 0;
IF PG_IsReady(Session) THEN
    Gates := InWindow;
END_IF;
(* A jet blows on a standing belt too, as a reject may stand in front of it. *)
IF Jet THEN
    Gates := Gates XOR AllLanes;
END_IF;

(* Hear *)
IsWhole := PG_DecodeRequest(Snapshot, Request, HighWordFirst);
Hear(Session := Session, Request := Request, IsWhole := IsWhole);
IF Hear.MustVoid THEN
    Done := PG_Void(Session, Belt);
END_IF;
IF Hear.MayTake AND MostStep > 0 THEN
    Session.Taken := PG_Take(Session, Belt, Request, LaneCount);
END_IF;

(* Reply. STREAMS is always set. *)
Done := PG_Reply(Registers, Session, WORD#64 OR SHL(BOOL_TO_WORD(WasAtSpeed), 1), HighWordFirst);
Ready := PG_IsReady(Session);
Alarms := Session.Latched;
KeptRun := Session.Run;
KeptLatches := Session.Latched;
END_FUNCTION_BLOCK

(* ---- An indexed machine: the counter is the part number, and a lane is a pocket ---- *)

FUNCTION_BLOCK PG_IndexedController
VAR_IN_OUT
    Registers : PG_Registers;
END_VAR
VAR_INPUT
    HighWordFirst : BOOL := TRUE;
    RunSeed : UDINT; (* such as the date in seconds, so that a cold start repeats no run id *)
    CycleMs : DINT; (* how long a part may wait for its result *)

    Trigger : BOOL; (* rises when a part is in place *)
    ResultAck : BOOL; (* the machine has read Passes; drop it when ResultValid drops *)
    BinFull : BOOL;
    LowAir : BOOL;
    Acknowledge : BOOL; (* a push-button or an HMI's bit; the PC hears of its rise, and clears the alarms *)
END_VAR
VAR_OUTPUT
    Passes : WORD; (* a bit for each pocket that passes; act on them only while ResultValid *)
    Ready : BOOL;
    Busy : BOOL;
    ResultValid : BOOL;
    Overrun : BOOL;
    Alarms : WORD;
END_VAR
VAR RETAIN
    KeptRun : UDINT;
    KeptLatches : WORD;
END_VAR
VAR
    Started : BOOL;
    Clock : PG_Clock;
    Hear : PG_Hear;
    Session : PG_Session;
    Request : PG_Request;
    Snapshot : PG_Registers;
    TriggeredMs : UDINT;
    LastTrigger : BOOL;
    IsWhole : BOOL;
    State : WORD;
    I : INT;
    Done : BOOL; (* some compilers refuse a call whose result is dropped *)
END_VAR
IF NOT Started THEN
    Started := TRUE;
    Session.Run := KeptRun + 65536 + RunSeed;
    Session.Latched := KeptLatches;
END_IF;

(* The Modbus server may write at any moment, so the check and the use share one copy. *)
Snapshot := Registers;

(* Scan *)
Clock();
IF PG_BeginScan(Session, Clock.NowMs, BinFull, LowAir, Acknowledge) THEN
    Session.Dropped := Session.Dropped + PG_BitCount(Passes); (* void *)
    Passes := 0;
END_IF;
IF ResultValid AND ResultAck THEN
    Session.Opened := Session.Opened + PG_BitCount(Passes);
    Passes := 0;
    ResultValid := FALSE;
END_IF;
IF Trigger AND NOT LastTrigger THEN
    Overrun := Busy OR ResultValid;
    Session.Dropped := Session.Dropped + PG_BitCount(Passes); (* void *)
    Passes := 0;
    Session.Position := Session.Position + 1;
    TriggeredMs := Session.NowMs;
    Session.Sensed := Session.Sensed + 1;
    Busy := TRUE;
    ResultValid := FALSE;
ELSIF Busy AND PG_Ahead(Session.NowMs, TriggeredMs) > CycleMs THEN
    (* The machine gets its result in time, and it is a reject. *)
    Busy := FALSE;
    ResultValid := TRUE;
    Overrun := TRUE;
END_IF;
LastTrigger := Trigger;

(* Hear *)
IsWhole := PG_DecodeRequest(Snapshot, Request, HighWordFirst);
Hear(Session := Session, Request := Request, IsWhole := IsWhole);
IF Hear.MustVoid THEN
    Session.Dropped := Session.Dropped + PG_BitCount(Passes); (* void *)
    Passes := 0;
END_IF;
IF Hear.MayTake THEN (* take *)
    Session.Taken := Busy OR Request.VerdictCount = 0;
    I := 0;
    WHILE I < Request.VerdictCount DO
        IF Request.Verdicts[I].Start <> Session.Position OR Request.Verdicts[I].Lane >= 16 THEN
            Session.Taken := FALSE;
        END_IF;
        I := I + 1;
    END_WHILE;
    IF Session.Taken AND Request.VerdictCount > 0 THEN
        I := 0;
        WHILE I < Request.VerdictCount DO
            Passes := Passes OR SHL(BOOL_TO_WORD(Request.Verdicts[I].IsPass), Request.Verdicts[I].Lane);
            I := I + 1;
        END_WHILE;
        Busy := FALSE;
        ResultValid := TRUE;
    END_IF;
END_IF;

(* Reply. AT_SPEED is always set. *)
State := WORD#2 OR SHL(BOOL_TO_WORD(Busy), 3) OR SHL(BOOL_TO_WORD(ResultValid), 4)
    OR SHL(BOOL_TO_WORD(Overrun), 5);
Done := PG_Reply(Registers, Session, State, HighWordFirst);
Ready := PG_IsReady(Session);
Alarms := Session.Latched;
KeptRun := Session.Run;
KeptLatches := Session.Latched;
END_FUNCTION_BLOCK
