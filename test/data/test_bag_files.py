"""Bags as people really have them."""

import math
import shutil
import sqlite3
from contextlib import closing

import pytest
from bag_writer import JOINT_ROBOT, joint_run, joint_state, read, twist, write_bag
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags.rosbag2 import CompressionFormat, CompressionMode
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from beamplan_ros.errors import InputError

STORAGES = pytest.mark.parametrize("storage", ["mcap", "sqlite3"])


def data_file(bag):
    return next(path for path in bag.iterdir() if path.name != "metadata.yaml")


def assert_is_joint_run(logs, steps=30):
    (episode,) = logs.episodes
    assert episode.states.tolist() == [[k, -k] for k in range(steps)]
    assert episode.actions.tolist() == [[100 + k] for k in range(steps)]


@STORAGES
@pytest.mark.parametrize("stamped", [False, True])
def test_one_mapping_reads_either_twist_from_the_folder_or_its_file(tmp_path, storage, stamped):
    bag = write_bag(tmp_path / "bag", joint_run(stamped=stamped), storage)
    bag = bag.rename(tmp_path / "run #1")
    for path in (bag, data_file(bag), bag / "metadata.yaml", tmp_path):
        assert_is_joint_run(read(path))
        assert read(path).notes == []


@pytest.mark.parametrize("mode", [CompressionMode.FILE, CompressionMode.MESSAGE])
def test_a_compressed_bag_is_read(tmp_path, mode):
    compression = mode, CompressionFormat.ZSTD
    assert_is_joint_run(read(write_bag(tmp_path / "bag", joint_run(), compression=compression)))


@STORAGES
def test_a_bag_without_its_metadata_is_read_and_says_so(tmp_path, storage):
    bag = write_bag(tmp_path / "bag", joint_run(), storage)
    (bag / "metadata.yaml").unlink()
    assert_is_joint_run(read(bag))
    assert "metadata.yaml" in read(bag).notes[0]


@pytest.mark.parametrize(("start", "lengths"), [(3.0, [60]), (0.0, [30, 30])])
def test_split_files_join_unless_their_clock_began_again(tmp_path, start, lengths):
    (tmp_path / "bag").mkdir()
    for index, events in ((9, joint_run()), (10, joint_run(start=start))):
        part = data_file(write_bag(tmp_path / str(index), events))
        part.rename(tmp_path / f"bag/bag_{index}.mcap")
    assert [len(episode) for episode in read(tmp_path / "bag").episodes] == lengths


@STORAGES
@pytest.mark.parametrize("share", [0.4, 0.55, 0.7])
def test_a_bag_cut_short_gives_what_is_whole_and_says_what_was_lost(tmp_path, storage, share):
    bag = write_bag(tmp_path / "bag", joint_run(1000), storage)
    content = data_file(bag).read_bytes()
    data_file(bag).write_bytes(content[: int(share * len(content))])
    logs = read(bag)
    (episode,) = logs.episodes
    assert 700 * share < len(episode) < 1000
    assert episode.states.tolist() == [[k, -k] for k in range(len(episode))]
    assert episode.actions[:-1].tolist() == [[100 + k] for k in range(len(episode) - 1)]
    assert "cut short" in logs.notes[0]
    assert "of the recording's 2,000 messages" in logs.notes[1]


@pytest.mark.parametrize("compression", list(CompressionType))
def test_an_mcap_file_of_many_chunks_is_read_up_to_a_cut_or_to_damage(tmp_path, compression):
    path = tmp_path / "chunks.mcap"
    with data_file(write_bag(tmp_path / "bag", joint_run(300))).open("rb") as source:
        messages = list(make_reader(source).iter_messages())
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=2000, compression=compression)
        writer.start()
        channels = {}
        for schema, channel, message in messages:
            if channel.id not in channels:
                key = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.id] = writer.register_channel(channel.topic, "cdr", key)
            writer.add_message(channels[channel.id], message.log_time, message.data, 0)
        writer.finish()
    assert_is_joint_run(read(path), 300)

    with path.open("rb") as file:
        chunk = make_reader(file).get_summary().chunk_indexes[10]
    content, place = path.read_bytes(), chunk.chunk_start_offset + chunk.chunk_length - 20
    damaged = content[:place] + b"\xff" * 8 + content[place + 8 :]
    for changed, note in ((content[:place], "cut short"), (damaged, "is damaged")):
        path.write_bytes(changed)
        logs = read(path)
        assert 50 < logs.steps < 300 and note in logs.notes[1]
        assert logs.episodes[0].states.tolist() == [[k, -k] for k in range(logs.steps)]


def test_messages_left_in_a_killed_recorders_journal_are_read(tmp_path):
    path = data_file(write_bag(tmp_path / "bag", joint_run(), "sqlite3"))
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        late = database.execute("SELECT * FROM messages WHERE id > 20").fetchall()
        database.executescript("DELETE FROM messages WHERE id > 20; PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
        shutil.copytree(tmp_path / "bag", tmp_path / "killed")
    assert_is_joint_run(read(tmp_path / "killed"))


@pytest.mark.parametrize("name", ["bag.mcap", "bag.db3"])
@pytest.mark.parametrize(
    "content", [b"", b"not a bag" * 50, b"\x89MCAP0\r\n", b"SQLite format 3\0"]
)
def test_a_file_with_nothing_whole_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="no whole message"):
        read(tmp_path / name)


def test_joints_are_found_by_name_whatever_their_order_and_effort(tmp_path):
    events = joint_run()
    for k in range(0, 30, 3):
        swapped = joint_state(effort=[math.nan] * 3, knee=-k, other=7, hip=k)
        events[2 * k] = (k / 10, "/joint_states", swapped)
    bag = write_bag(tmp_path / "bag", events)
    assert_is_joint_run(read(bag))
    with pytest.raises(InputError, match=r"No message on /joint_states is usable.*effort.*NaN"):
        read(bag, **{"inputs.joints.signals.hip": "effort[hip]"})
    with pytest.raises(InputError, match="No message names the joint of 'hip'"):
        read(bag, **{"inputs.joints.signals.hip": "position[hop]"})


def test_joints_may_come_from_several_publishers(tmp_path):
    events = [(k / 10, "/joint_states", joint_state(hip=k)) for k in range(30)]
    events += [(k / 10 + 0.001, "/joint_states", joint_state(knee=-k)) for k in range(30)]
    assert_is_joint_run(read(write_bag(tmp_path / "bag", events + joint_run()[1::2])))


def test_a_missing_topic_is_named_with_the_nearest(tmp_path):
    with pytest.raises(InputError, match=r"no messages on '/cmdvel'\. Did you mean '/cmd_vel'"):
        read(write_bag(tmp_path / "bag", joint_run()), **{"command.topic": "/cmdvel"})


def test_images_are_never_decoded(tmp_path):
    images = [(k / 10, "/camera", ("sensor_msgs/msg/Image", b"undecodable")) for k in range(30)]
    bag = write_bag(tmp_path / "bag", joint_run() + images)
    assert read(bag).notes == []
    with pytest.raises(InputError, match="never decoded"):
        read(bag, **{"inputs.joints.topic": "/camera"})


def test_a_custom_type_is_read_by_its_definition_in_the_bag_or_the_workspace(tmp_path, monkeypatch):
    definitions = {"Leg": "Foot foot\n", "Foot": "float32[2] forces\nbool down\n"}
    store = get_typestore(Stores.ROS2_JAZZY)
    (folder := tmp_path / "install/share/acme/msg").mkdir(parents=True)
    for name, text in definitions.items():
        store.register(get_types_from_msg(text, f"acme/msg/{name}"))
        (folder / f"{name}.msg").write_text(text)
    raw = b"\0\1\0\0" + b"\0\0\x80\x3f" + b"\0\0\x20\x40" + b"\1"  # 1.0, 2.5 and true.
    events = [(k / 10, "/leg", ("acme/msg/Leg", raw)) for k in range(3)] + [
        (0, "/cmd_vel", twist(0))
    ]
    bag = write_bag(tmp_path / "bag", events, "sqlite3", store)
    leg = {"topic": "/leg", "signals.hip": "foot.forces[1]", "signals.knee": "foot.down"}
    parameters = {**JOINT_ROBOT, **{f"inputs.joints.{key}": value for key, value in leg.items()}}
    assert read(bag, parameters).episodes[0].states.tolist() == [[2.5, 1]] * 3

    with closing(sqlite3.connect(data_file(bag), isolation_level=None)) as database:
        database.execute("DELETE FROM message_definitions")  # As Humble records it.
    with pytest.raises(InputError, match="does not define acme/msg/Leg"):
        read(bag, parameters)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "install"))
    assert read(bag, parameters).episodes[0].states.tolist() == [[2.5, 1]] * 3


def test_a_long_sqlite_bag_cut_before_its_inner_pages_still_gives_its_start(tmp_path):
    padding = [(k / 10, "/camera", ("sensor_msgs/msg/Image", bytes(3000))) for k in range(700)]
    path = data_file(write_bag(tmp_path / "bag", joint_run(700) + padding, "sqlite3"))
    path.write_bytes(path.read_bytes()[:1_000_001])
    (episode,) = read(path).episodes
    assert len(episode) > 200
    assert episode.states.tolist() == [[k, -k] for k in range(len(episode))]
