"""How everything that we store is stamped with its kind and version, and how a folder is known to be ours."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import xxhash

from scalegcl.base.errors import InputError
from scalegcl.storage.location import LOCK, PARTIAL, Location

Content = TypeVar("Content")


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def is_transient(name: str) -> bool:
    """Whether a job that was killed before its first manifest may have left this."""
    return name == LOCK or name.endswith(PARTIAL)


@dataclass(frozen=True)
class Format(Generic[Content]):
    kind: str
    version: int
    fields: type[Content]  # a TypedDict

    def text(self, content: Content, indent: int | None = None) -> str:
        stamped = {"format": f"scalegcl-{self.kind}", "version": self.version, **cast(dict[str, Any], content)}
        return json.dumps(stamped, indent=indent, allow_nan=False)

    def parse(self, text: str | bytes, where: object) -> Content:
        try:
            content = json.loads(text)
        except ValueError as error:
            raise InputError(f"{where} is damaged: {error}. Restore it, or write to a new folder.") from error
        if not isinstance(content, dict) or content.get("format") != f"scalegcl-{self.kind}":
            raise InputError(f"{where} is not a scalegcl {self.kind} file. Choose another folder.")
        if content.get("version") not in range(1, self.version + 1):
            raise InputError(
                f"{where} has format version {content.get('version')}, newer than the version {self.version} "
                "that this release reads. Upgrade scalegcl."
            )
        if missing := vars(self.fields)["__required_keys__"] - content.keys():
            raise InputError(f"{where} is damaged: it has no {min(missing)}. Restore it, or write to a new folder.")
        return cast(Content, content)

    def read(self, file: Location) -> Content | None:
        return self.parse(file.read_bytes(), file) if file.exists() else None

    def write(self, file: Location, content: Content) -> None:
        file.write_bytes(self.text(content, indent=1).encode() + b"\n")

    def claim(
        self,
        file: Location,
        harmless: Callable[[str], bool] = is_transient,
        listed: Callable[[Content], set[str]] | None = None,
    ) -> Content | None:
        """The manifest, if there is one, of a folder that we are about to write. Another's folder is refused.

        Without a manifest, it may hold only `harmless` names. With one it is ours, or just what that has `listed`.
        """
        folder, what = file.parent, "export" if self.kind == "embeddings" else self.kind
        if folder.is_file():
            raise InputError(f"{folder} is a file, and a scalegcl {what} needs a folder. Choose another --out.")
        manifest = self.read(file)
        if manifest is None:
            foreign = [name for name in folder.names() if not harmless(name)]
        else:
            foreign = sorted(set(folder.names()) - listed(manifest) - {file.name}) if listed else []
        if foreign:
            raise InputError(
                f"{folder} is not empty and is not a scalegcl {what}: it holds {foreign[0]}. Choose another --out."
            )
        return manifest
