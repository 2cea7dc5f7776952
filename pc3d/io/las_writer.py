"""The input's points are written back as LAZ, with pc3d's fields after their own fields."""

import copy
import io
import shutil
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct, ExtraBytesVlr, LasZipVlr
from laspy.vlrs.vlrlist import VLRList

from pc3d import __version__
from pc3d.io.checked_writes import checked_writes
from pc3d.io.crs import declare_crs
from pc3d.io.frame import Frame
from pc3d.io.las_reader import Cloud, extra_bytes_vlrs

AddedFields = dict[str, np.ndarray]  # "classes", and any of the fields below

_FIELDS = {  # name: NumPy type, LAS data type, description, no-data value
    "treeID": ("<i4", 6, "Tree number, as in trees.csv", [0]),
    "HeightAboveGround": ("<f4", 9, "Metres above the terrain", None),
}
_FIELD_BYTES = 4  # of each field above
_MAX_UNTYPED_BYTES = 7  # in one description; laspy takes a larger count for flags, and fails
_EXTRA_BYTES_VLR = "LASF_Spec", 4
_WAVEFORM_VLR = "LASF_Spec", 65535


@dataclass(frozen=True)
class PointStatistics:
    """The bounds and the counts that a LAS header must state."""

    low: np.ndarray  # (3,) the smallest x, y and z
    high: np.ndarray  # (3,) the largest x, y and z
    returns: np.ndarray  # (16,) the number of points with each return number


class _WholeVLRs(VLRList):
    """Records that keep their names. laspy cuts long names short, and fails on accents."""

    def write_to(self, stream: BinaryIO, as_extended: bool = False, **_: str) -> None:
        layout = "<2x16sHQ32s" if as_extended else "<2x16sHH32s"
        for vlr in self:
            data, text = vlr.record_data_bytes(), vlr.description
            text = text.encode() if isinstance(text, str) else text
            stream.write(struct.pack(layout, vlr.user_id.encode(), vlr.record_id, len(data), text))
            stream.write(data)


def write_points(
    path: Path,
    cloud: Cloud,
    statistics: PointStatistics,
    names: list[str],
    batches: Iterable[tuple[np.ndarray, AddedFields]],
    frame: Frame | None,
) -> None:
    """Write a LAZ file of the cloud's records, with new classes and the fields called `names`.

    Each batch holds (n, record size) bytes. If `frame` is given, it replaces the input's own.
    """
    format_id = cloud.header.point_format.id
    header, copied_bytes = _output_header(cloud.header, names, frame)
    header.mins, header.maxs = statistics.low, statistics.high
    header.number_of_points_by_return = statistics.returns[1:]
    settings = lazrs.LazVlr.new_for_compression(format_id, header.point_format.num_extra_bytes)
    header.vlrs.append(LasZipVlr(settings.record_data()))
    # In the older point formats, three flags share the byte of the class.
    class_byte, flag_bits = (15, 0xE0) if format_id < 6 else (16, 0)
    runs = np.split(copied_bytes, np.flatnonzero(np.diff(copied_bytes) > 1) + 1)
    layout = [(f"run{i}", f"V{len(run)}") for i, run in enumerate(runs)]
    layout += [(name, _FIELDS[name][0]) for name in names]

    def pack(records: np.ndarray, added: AddedFields, rows: slice) -> np.ndarray:
        records = records[rows]
        packed = np.empty(len(records), layout)
        for i, run in enumerate(runs):
            packed[f"run{i}"] = records[:, run[0] : run[-1] + 1].view(f"V{len(run)}")[:, 0]
        for name in names:
            packed[name] = added[name][rows]
        classes = packed.view(np.uint8).reshape(-1, packed.itemsize)[:, class_byte]
        classes[:] = classes & flag_bits | added["classes"][rows]
        return packed.view(np.uint8)

    # laspy's writer would measure every batch again, and get the ranges of extra fields wrong.
    with _open_for_lazrs(path) as stream, ThreadPoolExecutor(2) as pool:
        header.write_to(stream, encoding_errors="ignore")
        compressor = lazrs.ParLasZipCompressor(stream, settings)
        for records, added in batches:
            halves = np.s_[: len(records) // 2], np.s_[len(records) // 2 :]
            for packed in list(pool.map(partial(pack, records, added), halves)):
                compressor.compress_many(packed)
        compressor.done()
        _append_trailing_records(stream, header, cloud)
        stream.seek(0)
        header.write_to(stream, ensure_same_size=True, encoding_errors="ignore")


@contextmanager
def _open_for_lazrs(path: Path) -> Iterator[BinaryIO]:
    """Open a file for lazrs, which hides whatever a write raises, even Ctrl-C, in its own error."""
    with checked_writes() as opener, io.BufferedWriter(opener(path, "wb")) as stream:
        try:
            yield stream
        except lazrs.LazrsError as error:
            if "Failed to" not in str(error):
                raise
            raise KeyboardInterrupt from None


def _output_header(
    original: laspy.LasHeader, names: list[str], frame: Frame | None
) -> tuple[laspy.LasHeader, np.ndarray]:
    """Return the output's header, and the indices of the bytes to copy from each input record."""
    point_format = laspy.PointFormat(original.point_format.id)
    extra_vlr = ExtraBytesVlr()
    extra_vlr.extra_bytes_structs, copied_bytes = _copied_fields(original, point_format.size)
    for name in names:
        _, data_type, description, no_data = _FIELDS[name]
        field = ExtraBytesStruct(name.encode(), data_type, description.encode(), no_data=no_data)
        field.options &= ~(field.MIN_BIT_MASK | field.MAX_BIT_MASK)
        extra_vlr.extra_bytes_structs.append(field)
    extra_bytes = len(copied_bytes) - point_format.size + _FIELD_BYTES * len(names)
    point_format.add_extra_dimension(laspy.ExtraBytesParams("all", f"{extra_bytes}u1"))

    header = copy.copy(original)
    vars(header).update(_point_format=point_format, _vlrs=_copied_vlrs(original.vlrs))
    header.global_encoding = laspy.header.GlobalEncoding(original.global_encoding.value)
    header.evlrs = _copied_vlrs(original.evlrs)
    header.number_of_evlrs = header.start_of_first_evlr = 0
    header.version = max(original.version, laspy.header.Version(1, 1))
    header.vlrs.append(extra_vlr)
    if frame and frame.crs:
        declare_crs(header, frame.crs, frame.z)
    header.generating_software, header.are_points_compressed = f"pc3d {__version__}", True
    return header, copied_bytes


def _copied_vlrs(vlrs: VLRList | None) -> VLRList:
    # A COPC index would be wrong for the new file, and laspy cannot write a new index.
    valid = (vlr for vlr in vlrs or [] if vlr.user_id not in ("copc", "laszip encoded"))
    return _WholeVLRs(vlr for vlr in valid if (vlr.user_id, vlr.record_id) != _EXTRA_BYTES_VLR)


def _copied_fields(
    header: laspy.LasHeader, start: int
) -> tuple[list[ExtraBytesStruct], np.ndarray]:
    """Return the input's extra fields, less those of an earlier run, and the bytes to copy."""
    size = header.point_format.size
    fields, is_copied = [], np.ones(size, bool)
    for vlr in extra_bytes_vlrs(header):
        for field in vlr.extra_bytes_structs:
            stop = start + field.dtype().itemsize
            if stop > size:
                break
            if field.format_name() in _FIELDS:
                is_copied[start:stop] = False
            else:
                fields += [field] if field.data_type else _untyped_fields(field.name, stop - start)
            start = stop
    # Bytes without a description need one, or readers would misplace the new fields.
    return fields + _untyped_fields(b"ExtraBytes", size - start), np.flatnonzero(is_copied)


def _untyped_fields(name: bytes, size: int) -> list[ExtraBytesStruct]:
    """Describe `size` bytes of no stated type. Each later part has its offset in its name."""
    return [
        ExtraBytesStruct(
            b"%.26s_%d" % (name, offset) if offset else name,
            (0, min(size - offset, _MAX_UNTYPED_BYTES)),
        )
        for offset in range(0, size, _MAX_UNTYPED_BYTES)
    ]


def _append_trailing_records(stream: BinaryIO, header: laspy.LasHeader, cloud: Cloud) -> None:
    """Write the extended VLRs, or the waveforms of LAS 1.3, and note their place in the header."""
    waveform_start = header.start_of_waveform_data_packet_record
    header.start_of_waveform_data_packet_record = 0
    if header.evlrs:
        header.start_of_first_evlr, header.number_of_evlrs = stream.tell(), len(header.evlrs)
        for vlr in header.evlrs:
            if (vlr.user_id, vlr.record_id) == _WAVEFORM_VLR:
                header.start_of_waveform_data_packet_record = stream.tell()
            _WholeVLRs([vlr]).write_to(stream, as_extended=True)
    elif waveform_start and cloud.header.version.minor == 3 and cloud.path:
        header.start_of_waveform_data_packet_record = stream.tell()
        header.start_of_first_evlr, header.number_of_evlrs = stream.tell(), 1  # if now LAS 1.4
        with cloud.path.open("rb") as source:
            source.seek(waveform_start)
            shutil.copyfileobj(source, stream)
