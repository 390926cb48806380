"""Which files are one log, and what is said of those that are none."""

import shutil

import numpy as np
import pytest
import yaml
from bag_writer import joint_run, read, write_bag
from rosbags.rosbag2 import CompressionFormat, CompressionMode

from beamplan_ros.errors import InputError

EXPORT = "time,hip,knee,forward\n0,1,2,3\n0.1,1,2,3\n"


def lengths(path):
    return [len(episode) for episode in read(path).episodes]


def compressed(path, events, mode="FILE", storage="sqlite3"):
    compression = CompressionMode[mode], CompressionFormat.ZSTD
    return write_bag(path, events, storage, compression=compression)


def test_the_metadata_decides_which_files_are_the_bag_and_their_order(tmp_path):
    (bag := tmp_path / "bag").mkdir()
    names = ["noon.db3.zstd", "evening.db3.zstd"]
    for index, name in enumerate(names):
        part = compressed(tmp_path / f"part{index}", joint_run(start=3 * index))
        next(part.glob("*.zstd")).rename(bag / name)
    facts = {"relative_file_paths": [f"bag/{name}" for name in names], "message_count": 120}
    (bag / "metadata.yaml").write_text(yaml.safe_dump({"rosbag2_bagfile_information": facts}))
    assert (lengths(bag), read(bag).notes) == ([60], [])
    (bag / names[1]).unlink()
    assert read(bag).notes == ["These files hold 60 of the recording's 120 messages."]


@pytest.mark.parametrize("lost", [None, "metadata.yaml", "bag.db3.zstd"])
def test_a_compressed_bag_and_its_unpacked_copy_are_read_once(tmp_path, lost):
    bag = compressed(tmp_path / "bag", joint_run())
    shutil.copy(
        write_bag(tmp_path / "plain", joint_run(), "sqlite3") / "plain.db3", bag / "bag.db3"
    )
    if lost:
        (bag / lost).unlink()
    assert lengths(bag) == [30]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_a_compressed_bag_without_its_metadata_is_read_and_says_so(tmp_path, mode, storage):
    bag = compressed(tmp_path / "bag", joint_run(), mode, storage)
    (bag / "metadata.yaml").unlink()
    assert lengths(bag) == [30]
    assert "no readable metadata.yaml" in read(bag).notes[0]


@pytest.mark.parametrize("name", ["bag/all.csv", "bag/csv/all.csv", "bag.csv", "notes.csv"])
def test_an_export_beside_a_bag_is_left_out_with_a_note(tmp_path, name):
    write_bag(tmp_path / "bag", joint_run())
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("time,hip\n0,1\n" if name == "notes.csv" else EXPORT)
    assert lengths(tmp_path) == [30]
    assert name in read(tmp_path).notes[0]


def test_a_table_of_its_own_is_read_with_the_bags_but_no_hidden_copy(tmp_path):
    write_bag(tmp_path / "bag", joint_run())
    (tmp_path / ".checkpoints").mkdir()
    for name in ("other.csv", ".checkpoints/other.csv"):
        (tmp_path / name).write_text(EXPORT)
    np.savez(tmp_path / "statistics.npz", mean=[1])
    assert lengths(tmp_path) == [30, 2]


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("run.bag", b"#ROSBAG V2.0\n", "ROS 1 bag.*rosbags-convert"),
        ("run.db3", b"#ROSBAG V2.0\n", "ROS 1 bag.*rosbags-convert"),
        ("run.ulg", b"ULog\x01\x12\x35", "ulog2csv"),
        *(
            (f"run.{suffix}", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")
            for suffix in ("mcap", "db3.zstd", "csv", "h5", "npz", "parquet")
        ),
        *((f"run.{it}", b"x" * 99, "damaged") for it in ("db3.zstd", "h5", "npz", "parquet")),
    ],
)
def test_a_file_that_is_no_log_is_called_what_it_is(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=advice):
            read(path)


def test_a_whole_bag_with_no_messages_is_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match=r"mcap: It has no whole message\. Check that its topics"):
        read(write_bag(tmp_path / "bag", []))


@pytest.mark.parametrize(
    ("text", "limit"), [("[" * 10**5, "nested"), ("a" * 5 * 10**6, "bytes")], ids=["deep", "long"]
)
def test_metadata_past_a_limit_is_refused(tmp_path, text, limit):
    bag = write_bag(tmp_path / "bag", joint_run())
    (bag / "metadata.yaml").write_text(text)
    with pytest.raises(InputError, match=limit):
        read(bag)
