import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from liteemg.common.errors import TargetError
from liteemg.hil import stress
from liteemg.hil.device import Device


def test_the_simulator_passes_each_stage_under_a_dense_load(command, tmp_path):
    options = ["--target", "sim", "--seconds", 0, "--junit", tmp_path / "r.xml"]
    status, printed = command("hil", "stress", *options)
    assert status == 0 and len(ElementTree.parse(tmp_path / "r.xml").findall(".//testcase")) == 5
    one, external, preload, two, both = map(float, re.findall(r"([\d.]+) MAC/cycle", printed))
    assert one > 10 and two > 1.7 * one and external < preload < both


@pytest.fixture
def one_short_stage(monkeypatch):
    stage = stress.STAGES[3]
    monkeypatch.setattr(stress, "STAGES", [replace(stage, load=stress.Load(4, 16, 1, 64))])


def on_the_third_read(monkeypatch, fault):
    read, reads = Device.outputs, []

    def outputs(device):
        reads.append(found := read(device)[0].copy())
        if len(reads) == 3:
            fault(found)
        return [found]

    monkeypatch.setattr(Device, "outputs", outputs)


def test_one_wrong_bit_fails_a_stage(one_short_stage, command, monkeypatch):
    def flip(found):
        found.flat[-1] ^= 1

    on_the_third_read(monkeypatch, flip)
    status, printed = command("hil", "stress", "--target", "host", "--seconds", 2)
    assert status == 1 and "two cores: 1 of" in printed and "--cores 1" in printed


def test_a_restart_under_load_fails_a_stage(one_short_stage, monkeypatch):
    def restart(found):
        raise TargetError("the target restarted")

    on_the_third_read(monkeypatch, restart)
    [check] = stress.stress("host", seconds=60)
    assert not check.passed and "after 2 runs: the target restarted" in check.detail
