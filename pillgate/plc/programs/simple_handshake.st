TYPE PG_Words : ARRAY[0..121] OF INT; END_TYPE
FUNCTION_BLOCK PG_SimpleHandshake  (* Call it in every scan. Retain none of its variables. *)
VAR_INPUT Trigger : BOOL; CycleTime : TIME; END_VAR
VAR_OUTPUT Ready, Busy, ResultValid, Overrun : BOOL; PartId, Pass : DINT; END_VAR
VAR_IN_OUT Link : PG_Words; END_VAR
VAR Pc, Plc : ARRAY[0..8] OF DINT; Beat, Run, Passed, Check, Bits : DINT; I : INT;
    WasTrigger, IsNew, PcReady, Taken : BOOL; Silence, Cycle : TON; END_VAR

ResultValid := FALSE; Pass := 0;  (* A result lasts for one scan. *)
IF Trigger AND NOT WasTrigger THEN  (* A part that still waits gets no result. *)
  Overrun := Busy; Busy := TRUE; PartId := (PartId + 1) MOD 1073741824; Cycle(IN := FALSE, PT := CycleTime);
END_IF;
WasTrigger := Trigger;
Cycle(IN := Busy, PT := CycleTime);
IF Cycle.Q THEN Busy := FALSE; ResultValid := TRUE; Overrun := TRUE; END_IF;

(* Work on a copy of the PC's words, and only if it is whole and new. *)
FOR I := 0 TO 8 DO Pc[I] := INT_TO_DINT(Link[I]); END_FOR;
Check := 1;
FOR I := 0 TO 7 DO Check := (Check * 251 + Pc[I]) MOD 32749; END_FOR;
IsNew := Check = Pc[8] AND Pc[0] = Pc[7] AND Pc[0] <> Beat;
IF IsNew THEN
  Beat := Pc[0];
  IF Run = 0 THEN Run := Beat; END_IF;  (* An answer from before this power-up names another run. *)
  PcReady := Pc[1] = 1 AND Pc[2] = Run;
  Taken := PcReady AND Busy AND Pc[3] * 32768 + Pc[4] = PartId;
  IF Taken THEN Pass := Pc[5] * 256 + Pc[6]; Busy := FALSE; ResultValid := TRUE; END_IF;
END_IF;
Silence(IN := NOT IsNew, PT := T#250MS);
Ready := PcReady AND NOT Silence.Q;

(* Report back. The count of passes is for the batch record. *)
Bits := Pass;
WHILE Bits > 0 DO Passed := (Passed + Bits MOD 2) MOD 65536; Bits := Bits / 2; END_WHILE;
Plc[0] := Beat; Plc[1] := Run; Plc[2] := PartId / 32768; Plc[3] := PartId MOD 32768;
Plc[4] := Passed / 256; Plc[5] := Passed MOD 256; Plc[6] := 0; Plc[7] := 1;
IF Taken THEN Plc[6] := 1; END_IF;
IF Ready THEN Plc[6] := Plc[6] + 2; END_IF;
IF Busy THEN Plc[6] := Plc[6] + 4; END_IF;
IF Overrun THEN Plc[6] := Plc[6] + 8; END_IF;
FOR I := 0 TO 6 DO Plc[7] := (Plc[7] * 251 + Plc[I]) MOD 32749; END_FOR;
FOR I := 0 TO 7 DO Link[110 + I] := DINT_TO_INT(Plc[I]); END_FOR;
END_FUNCTION_BLOCK
