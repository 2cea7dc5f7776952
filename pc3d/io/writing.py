"""Writing the input's points back, with pc3d's fields beside their own."""

import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
import pyproj
from laspy.vlrs.known import ExtraBytesStruct, ExtraBytesVlr, LasZipVlr
from laspy.vlrs.vlrlist import VLRList

from pc3d import __version__
from pc3d.io.reading import BATCH, Cloud

_FIELDS = {  # name: LAS data type, description, no-data
    "treeID": (6, "Tree number, as in trees.csv", [0]),
    "HeightAboveGround": (9, "Metres above the terrain", None),
}


@dataclass(frozen=True)
class Tally:
    """What a header must say of its points."""

    low: np.ndarray  # (3,)
    high: np.ndarray
    returns: np.ndarray  # (16,) points by return number
    split: int = 0  # points whose pulse had several returns


class Spool:
    """The input's records on disk, so that they are neither held nor decompressed twice."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, records: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(records).data)

    def replay(self, size: int) -> Iterator[np.ndarray]:
        """(n, size) bytes at a time, each valid until the next."""
        self._file.seek(0)
        buffer = np.empty((BATCH, size), np.uint8)
        while filled := self._file.readinto(buffer.data):
            yield buffer[: filled // size]

    def close(self) -> None:
        self._file.close()


def write_points(
    path: Path,
    cloud: Cloud,
    spool: Spool,
    tally: Tally,
    classes: np.ndarray,
    fields: dict[str, np.ndarray],
    crs: pyproj.CRS | None,
) -> Iterator[float]:
    """Write a LAZ file, yielding the share done. `crs`, if given, replaces the input's."""
    size, form = cloud.header.point_format.size, cloud.header.point_format.id
    header, kept = _header_for(cloud.header, list(fields), tally, crs)
    settings = lazrs.LazVlr.new_for_compression(form, header.point_format.num_extra_bytes)
    header.vlrs.append(LasZipVlr(settings.record_data()))
    class_byte, flag_bits = (15, 0xE0) if form < 6 else (16, 0)
    runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
    layout = [(f"run{i}", f"V{len(run)}") for i, run in enumerate(runs)]
    layout += [(name, values.dtype.str) for name, values in fields.items()]

    def fill(records: np.ndarray, start: int) -> np.ndarray:
        part, filled = np.s_[start : start + len(records)], np.empty(len(records), layout)
        records[:, class_byte] = records[:, class_byte] & flag_bits | classes[part]
        for i, run in enumerate(runs):
            filled[f"run{i}"] = records[:, run[0] : run[-1] + 1].view(f"V{len(run)}")[:, 0]
        for name, values in fields.items():
            filled[name] = values[part]
        return filled.view(np.uint8)

    # Not laspy's writer: that measures every batch again, and gets extra fields' ranges wrong.
    with path.open("wb") as stream, ThreadPoolExecutor(2) as pool:
        header.write_to(stream, encoding_errors="ignore")
        compressor, start = lazrs.ParLasZipCompressor(stream, settings), 0
        for records in spool.replay(size):
            half = len(records) // 2
            for filled in list(pool.map(fill, np.split(records, [half]), [start, start + half])):
                compressor.compress_many(filled)
            start += len(records)
            yield start / header.point_count
        compressor.done()
        _append_trailing_records(stream, header, cloud)
        stream.seek(0)
        header.write_to(stream, ensure_same_size=True, encoding_errors="ignore")


def _header_for(
    old: laspy.LasHeader, names: list[str], tally: Tally, crs: pyproj.CRS | None
) -> tuple[laspy.LasHeader, np.ndarray]:
    """The output's header, and the bytes of each input record that carry over."""
    form = laspy.PointFormat(old.point_format.id)
    described, kept = _carried_fields(old, form.size)
    for name in names:
        kind, description, no_data = _FIELDS[name]
        field = ExtraBytesStruct(name.encode(), kind, description.encode(), no_data=no_data)
        field.options &= ~(field.MIN_BIT_MASK | field.MAX_BIT_MASK)
        described.append(field)
    extra = ExtraBytesVlr()
    extra.extra_bytes_structs = described
    form.add_extra_dimension(
        laspy.ExtraBytesParams("all", f"{len(kept) - form.size + 4 * len(names)}u1")
    )

    # A COPC index would be wrong for the new file, and laspy cannot write one.
    def carried(records: VLRList | None) -> VLRList:
        dropped = "copc", "laszip encoded"
        return VLRList(
            one
            for one in records or []
            if one.user_id not in dropped and (one.user_id, one.record_id) != ("LASF_Spec", 4)
        )

    header = laspy.LasHeader()
    vars(header).update(vars(old), _point_format=form, _vlrs=carried(old.vlrs))
    header.global_encoding = laspy.header.GlobalEncoding(old.global_encoding.value)
    header.evlrs, header.number_of_evlrs, header.start_of_first_evlr = carried(old.evlrs), 0, 0
    header.version = max(old.version, laspy.header.Version(1, 1))
    header.vlrs.append(extra)
    if crs:
        header.evlrs = VLRList(one for one in header.evlrs if one.user_id != "LASF_Projection")
        header.add_crs(crs, keep_compatibility=False)
    header.generating_software, header.are_points_compressed = f"pc3d {__version__}", True
    header.mins, header.maxs, header.number_of_points_by_return = (
        tally.low,
        tally.high,
        tally.returns[1:],
    )
    return header, kept


def _carried_fields(
    header: laspy.LasHeader, start: int
) -> tuple[list[ExtraBytesStruct], np.ndarray]:
    """The input's extra fields, less those of an earlier segmentation, and the bytes to keep."""
    size = header.point_format.size
    described, kept = [], np.ones(size, bool)
    for record in header.vlrs.get("ExtraBytesVlr"):
        for field in record.extra_bytes_structs:
            stop = start + field.dtype().itemsize
            if stop > size:
                break
            if field.format_name() in _FIELDS:
                kept[start:stop] = False
            else:
                described.append(field)
            start = stop
    # Bytes that nothing describes must be described, or readers would misplace the new fields.
    for first in range(start, size, 255):
        described.append(ExtraBytesStruct(b"ExtraBytes", (0, min(size - first, 255))))
    return described, np.flatnonzero(kept)


def _append_trailing_records(stream: BinaryIO, header: laspy.LasHeader, cloud: Cloud) -> None:
    waveforms, header.start_of_waveform_data_packet_record = (
        header.start_of_waveform_data_packet_record,
        0,
    )
    if header.evlrs:
        header.start_of_first_evlr, header.number_of_evlrs = stream.tell(), len(header.evlrs)
        for record in header.evlrs:
            if (record.user_id, record.record_id) == ("LASF_Spec", 65535):
                header.start_of_waveform_data_packet_record = stream.tell()
            VLRList([record]).write_to(stream, as_extended=True)
    elif waveforms and header.version.minor == 3 and cloud.path:
        header.start_of_waveform_data_packet_record = stream.tell()
        with cloud.path.open("rb") as source:
            source.seek(waveforms)
            shutil.copyfileobj(source, stream)
