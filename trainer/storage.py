"""Tensors and a few facts in one safetensors file, replaced whole or not at all."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from liteemg.common.documents import require_format
from liteemg.common.errors import InputError
from liteemg.common.files import replacing

FORMAT = 1  # of the JSON files
TENSORS_FORMAT = 2  # 1 has no `shortcut` in a run's architecture


def save_tensors(path: Path, tensors: Mapping[str, torch.Tensor], facts: dict[str, Any]) -> None:
    plain = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    facts = {"format": TENSORS_FORMAT, **facts}
    content = safetensors.torch.save(plain, {"liteemg": json.dumps(facts)})
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def load_tensors(
    path: Path, content: bytes = b""
) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """Read the file, or take its `content` from a process that has."""
    content = content or path.read_bytes()
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        facts = json.loads(header["__metadata__"]["liteemg"])
        require_format(facts, TENSORS_FORMAT, path)
        return safetensors.torch.load(content), facts
    except safetensors.SafetensorError, KeyError, TypeError, ValueError:
        raise InputError(f"{path} is damaged, or not from liteemg. Train again.") from None
