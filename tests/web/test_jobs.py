"""Long work in a child: its priority, its progress, its refusals and its end."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from pillgate.core.errors import BadInput
from pillgate.web.jobs import ConsoleJob, Jobs, JobState, JobStep
from tests.kit import wait_for


@pytest.fixture
def jobs():
    with closing(Jobs()) as jobs:
        yield jobs


def test_a_refusal_is_shown_in_the_commands_own_words_and_ends_the_steps(jobs, tmp_path):
    step = JobStep("Listing", ["batch", "list", f"--records={tmp_path}"], saves=tmp_path / "answer")
    jobs.start("report", job := ConsoleJob("B1", "qa1", [step, step]), {})
    wait_for(lambda: not job.is_running, seconds=120)
    assert (job.state, job.answers) == (JobState.FAILED, [])
    assert job.failure.startswith(f"{tmp_path} holds no records")
    assert not step.saves.exists()


def test_it_yields_to_the_line_runs_alone_and_can_be_cancelled(jobs, tmp_path):
    os.mkfifo(never := tmp_path / "station.yaml")
    job = ConsoleJob("first-v2", "technician1", [JobStep("Waiting", ["status", f"--config={never}"])])
    jobs.start("tune", job, {})
    pid = wait_for(lambda: job.process).pid
    wait_for(lambda: os.getpriority(os.PRIO_PROCESS, pid) == 19)
    assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"
    assert b"CUDA_VISIBLE_DEVICES=\0" in Path(f"/proc/{pid}/environ").read_bytes()
    with pytest.raises(BadInput, match="technician1's work on first-v2 is still running"):
        jobs.start("tune", ConsoleJob("other", "technician2", job.steps), {})
    jobs.cancel("tune")
    wait_for(lambda: job.state is JobState.CANCELLED)
    assert not Path(f"/proc/{pid}").exists()
