"""A picture is either saved or counted as lost."""

import os
import shutil
import signal
from dataclasses import replace

import pytest

from pillgate.records.entries import ViewRow
from pillgate.records.pictures import picture_path, pictures_of
from tests.daemon.recording import recording
from tests.records.kit import judged

pytestmark = pytest.mark.slow


def saved(folder):
    return [tablet for tablet, _ in pictures_of(folder, 1, 1000, ".png")]


def test_litter_in_the_folder_does_not_end_the_saving(tmp_path):
    group = picture_path(tmp_path, 1).parent
    group.mkdir(parents=True)
    (group / "7.png").symlink_to("nowhere")
    (group / "8.png").symlink_to("8.png")
    (group / "9.png").mkdir()
    os.mkfifo(group / "10.png")
    (group.parent / "1").symlink_to("1")
    (group.parent / "2").write_text("no folder")
    with recording(tmp_path) as run:
        run.write(run.pictured_reject(), run.pictured_reject())
        run.until(lambda: picture_path(tmp_path, 2).exists())
        run.write(judged())
        assert (saved(tmp_path), run.recorder_client.pictures_lost) == ([1, 2], 0)


def test_losses_are_counted_across_recorders_and_saving_resumes(tmp_path):
    (tmp_path / "pictures").symlink_to("nowhere")
    with recording(tmp_path) as run:
        recorder_client = run.recorder_client
        run.write(run.pictured_reject(), run.pictured_reject())
        run.until(lambda: recorder_client.pictures_lost == 2)
        run.kill_recorder()
        gone = replace(judged(), views=(ViewRow(0), ViewRow(1)), image_ids=(998, 999))  # from the image ring
        run.write(gone)
        run.until(lambda: recorder_client.pictures_lost == 4)

        (tmp_path / "pictures").unlink()
        first, second = run.pictured_reject(), run.pictured_reject()
        views = ViewRow(0, "good"), ViewRow(1, "defect")
        run.write(replace(first, views=views, image_ids=first.image_ids + second.image_ids))
        run.until(lambda: recorder_client.rejects)
        assert (saved(tmp_path), recorder_client.pictures_lost) == ([4, 4], 4)
        assert recorder_client.rejects[0]["camera"] == 1
        shutil.rmtree(tmp_path)
        run.until(lambda: recorder_client.pictures_lost == 6)


def test_pictures_behind_a_write_that_hangs_are_counted(tmp_path):
    picture_path(tmp_path, 1).parent.mkdir(parents=True)
    os.mkfifo(picture_path(tmp_path, 1).with_name(".1.png.draft"))
    with recording(tmp_path) as run:
        run.write(*(run.pictured_reject() for _ in range(100)))
        run.until(lambda: run.recorder_client.pictures_lost >= 35)
        os.kill(run.recorder_client.worker.process.pid, signal.SIGKILL)
        run.until(lambda: run.recorder_client.pictures_lost == 100)


@pytest.mark.parametrize(("quota_mb", "kept"), [(0, []), (0.008, [4, 5])])
def test_what_the_quota_takes_is_no_loss(tmp_path, quota_mb, kept):
    with recording(tmp_path, picture_quota_mb=quota_mb) as run:
        run.write(*(run.pictured_reject() for _ in range(5)))
        run.until(lambda: saved(tmp_path) == kept)
        run.write(judged())
        run.write(judged())
        assert run.recorder_client.pictures_lost == 0


def test_a_stop_saves_the_last_pictures(tmp_path):
    with recording(tmp_path) as run:
        run.write(judged())
        run.recorder_client.post(run.pictured_reject())
    assert saved(tmp_path) == [2]
