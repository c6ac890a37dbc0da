"""How everything that we store is stamped with its kind and version, and how a folder is known to be ours."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import xxhash

from scalegcl.base.errors import Damaged, InputError
from scalegcl.storage.location import LOCK, PARTIAL, Location

Content = TypeVar("Content")
SEAL = "xxh3:"


class Foreign(InputError):
    """A file that we did not write."""


def digest(*parts: object) -> str:
    """A digest of values that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def _seal(content: dict[str, Any]) -> str:
    return SEAL + digest({key: value for key, value in content.items() if key != "checksum"})


def is_transient(name: str) -> bool:
    """Whether a job that was killed before its first manifest may have left this."""
    return name == LOCK or name.endswith(PARTIAL) or name.startswith(".nfs")


@dataclass(frozen=True)
class Format(Generic[Content]):
    """A kind of manifest, at the version that this release writes."""

    kind: str
    version: int
    fields: type[Content]  # a TypedDict
    sealed: bool = True  # whether it carries a checksum of the rest of itself
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None  # from any older version to this one

    def text(self, content: Content, indent: int | None = None) -> str:
        """The content as JSON, with its kind, version and checksum."""
        stamped: dict[str, Any] = {
            "format": f"scalegcl-{self.kind}",
            "version": self.version,
            **cast(dict[str, Any], content),
        }
        if self.sealed:
            stamped["checksum"] = _seal(json.loads(json.dumps(stamped)))
        return json.dumps(stamped, indent=indent, allow_nan=False)

    def parse(self, text: str | bytes, where: object) -> Content:
        """Check a manifest's text, and return its content in today's format."""
        content: Any = self.parse_as_stored(text, where)
        if self.upgrade and content["version"] < self.version:
            content = self.upgrade(content) | {"version": self.version}
        return content

    def parse_as_stored(self, text: str | bytes, where: object) -> Content:
        """Check a manifest's text, and return its content. `where` names it in an error."""
        advice = "Restore it, or write to a new folder."
        try:
            content = json.loads(text)
        except ValueError as error:
            raise Damaged(f"{where} is damaged: {error}. {advice}") from error
        if not isinstance(content, dict):
            raise Foreign(f"{where} is not a scalegcl {self.kind} file. Choose another folder.")
        version = content.get("version")
        ours = content.get("format") == f"scalegcl-{self.kind}"
        if ours and isinstance(version, int) and version > self.version:
            raise InputError(
                f"{where} has format version {version}, newer than the version {self.version} "
                "that this release reads. Upgrade scalegcl."
            )
        # The seal is known by its key or by its value, so that damage to either one does not hide it.
        sealed = "checksum" in content or any(str(value).startswith(SEAL) for value in content.values())
        if sealed and content.get("checksum") != _seal(content):
            raise Damaged(f"{where} is damaged: it does not match its checksum. {advice}")
        if not ours:
            raise Foreign(f"{where} is not a scalegcl {self.kind} file. Choose another folder.")
        if version not in range(1, self.version + 1):
            raise Damaged(f"{where} is damaged: it has no version. {advice}")
        missing = vars(self.fields)["__required_keys__"] - content.keys()
        if missing:
            raise Damaged(f"{where} is damaged: it has no {min(missing)}. {advice}")
        return cast(Content, content)

    def read(self, file: Location) -> Content | None:
        """A file's content, or None if there is no file."""
        if file.exists():
            return self.parse(file.read_bytes(), file)
        return None

    def is_damaged(self, file: Location) -> bool:
        """Whether this is a file of ours that cannot be read, so that writing it again should mend it."""
        try:
            self.read(file)
        except Damaged:
            return SEAL.encode() in file.read_bytes() or b"scalegcl-" in file.read_bytes()
        return False

    def write(self, file: Location, content: Content) -> None:
        """Write a manifest, which appears whole."""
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
        folder = file.parent
        if self.kind == "embeddings":
            what = "export"
        else:
            what = self.kind
        if folder.is_file():
            raise InputError(f"{folder} is a file, and a scalegcl {what} needs a folder. Choose another --out.")
        manifest = self.read(file)
        if manifest is None:
            foreign = [name for name in folder.names() if not harmless(name)]
        else:
            foreign = []
            if listed:
                foreign = sorted(set(folder.names()) - listed(manifest) - {file.name})
        if foreign:
            raise InputError(
                f"{folder} is not empty and is not a scalegcl {what}: it holds {foreign[0]}. Choose another --out."
            )
        return manifest
