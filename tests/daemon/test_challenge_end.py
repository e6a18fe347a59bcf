"""The end of a challenge while tablets still come."""

from pillgate.daemon.control.operating import OperatorCommands
from pillgate.rig.cutouts import Truth
from tests.daemon.attended import attended_line


def test_a_miss_that_is_judged_during_the_count_fails_the_challenge(tmp_path, monkeypatch):
    read = OperatorCommands._challenge

    async def read_slowly(commands, number):
        result = await read(commands, number)
        await commands._context.until(lambda: line.time > judged_by)
        return result

    with attended_line(tmp_path) as stopped, stopped.running() as line:
        line.ask("start_challenge")
        line.feed([Truth.DEFECTIVE])
        line.run_out()
        line.feed([Truth.GOOD])
        judged_by = line.motion.time_at(line.placements[-1].span.end + 400)
        monkeypatch.setattr(OperatorCommands, "_challenge", read_slowly)
        result = line.ask("end_challenge")
        assert (result["has_ended"], result["caught"], result["missed"]) == (False, 1, 1)
        assert line.ask("end_challenge", reason="it was a good one")["has_ended"]
        assert [one.new["missed"] for one in line.trail("challenge_failed", "challenge_ended")] == [1, 1]
        assert line.passes()
