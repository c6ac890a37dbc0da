"""An upload to S3 in several streams. s3fs's own files send one part at a time, and make the writer wait for it."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

STREAMS = 8
PART_BYTES = 2**23
DOUBLE_AFTER_PARTS = 1000  # S3 takes 10,000 parts at most.


class S3Upload:
    """A file to write to. Nothing shows in the bucket until `commit`."""

    closed = False

    def __init__(self, fs: Any, url: str) -> None:
        bucket, key, _ = fs.split_path(url)
        self._fs = fs
        self._target = {"Bucket": bucket, "Key": key}
        self._buffer = bytearray()
        self._size = 0
        self._parts: list[dict[str, Any]] = []
        self._sending: deque[Future[dict[str, Any]]] = deque()
        self._pool = ThreadPoolExecutor(STREAMS)

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._fs.call_s3(method, **self._target, **arguments)

    @property
    def _is_in_parts(self) -> bool:
        return "UploadId" in self._target

    @property
    def _next_number(self) -> int:
        return len(self._parts) + len(self._sending) + 1

    def _send(self, number: int, data: bytearray) -> dict[str, Any]:
        return {"PartNumber": number, "ETag": self._call("upload_part", PartNumber=number, Body=data)["ETag"]}

    def _start_part(self) -> None:
        if not self._is_in_parts:
            self._target["UploadId"] = self._call("create_multipart_upload")["UploadId"]
        if len(self._sending) == STREAMS:
            self._parts.append(self._sending.popleft().result())
        self._sending.append(self._pool.submit(self._send, self._next_number, self._buffer))
        self._buffer = bytearray()

    def write(self, data: Any) -> int:
        """Add bytes, and send each part that they fill."""
        rest = memoryview(data)
        size = rest.nbytes
        while rest.nbytes:
            room = (PART_BYTES << self._next_number // DOUBLE_AFTER_PARTS) - len(self._buffer)
            rest = rest.cast("B")
            self._buffer += rest[:room]
            if len(rest) >= room:
                self._start_part()
            rest = rest[room:]
        self._size += size
        return size

    def tell(self) -> int:
        """The number of bytes written."""
        return self._size

    def flush(self) -> None:
        """Do nothing, since a part goes when it is full."""

    def close(self) -> None:
        """Do nothing, since `commit` or `discard` ends the upload."""

    def commit(self) -> None:
        """Send the rest, and make the object appear."""
        if not self._is_in_parts:
            self._call("put_object", Body=self._buffer)
            return
        if self._buffer:
            self._start_part()
        self._parts += [part.result() for part in self._sending]
        self._pool.shutdown()
        self._call("complete_multipart_upload", MultipartUpload={"Parts": self._parts})

    def discard(self) -> None:
        """Give the upload up."""
        self._pool.shutdown(cancel_futures=True)
        if self._is_in_parts:
            self._call("abort_multipart_upload")
