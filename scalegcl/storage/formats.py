"""The versions of everything we store, and the JSON manifests that carry them."""

import json
from typing import Any

import xxhash

from scalegcl.base.errors import InputError
from scalegcl.storage.location import Location

VERSIONS = {
    "graph": 1,
    "run": 1,
    "checkpoint": 1,
    "model": 1,
    "embeddings": 1,
    "metrics": 1,
    "figures": 1,
    "comparison": 1,
}


def stamped(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": f"scalegcl-{kind}", "version": VERSIONS[kind], **content}


def parse(kind: str, text: str | bytes, where: object) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"{where} is damaged: {error}. Restore it, or write to a new folder.") from error
    if not isinstance(content, dict) or content.get("format") != f"scalegcl-{kind}":
        raise InputError(f"{where} is not a scalegcl {kind} file. Choose another folder.")
    if content.get("version") not in range(1, VERSIONS[kind] + 1):
        raise InputError(
            f"{where} has format version {content.get('version')}, newer than the version {VERSIONS[kind]} "
            "that this release reads. Upgrade scalegcl."
        )
    return content


def read_manifest(kind: str, file: Location) -> dict[str, Any] | None:
    return parse(kind, file.read_bytes(), file) if file.exists() else None


def write_manifest(kind: str, file: Location, content: dict[str, Any]) -> None:
    file.write_bytes(json.dumps(stamped(kind, content), indent=1, allow_nan=False).encode() + b"\n")


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())
