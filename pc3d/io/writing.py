"""Writing the input's points back, with pc3d's fields beside their own."""

import copy
import io
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
from pc3d.io.reading import Cloud
from pc3d.io.watched import checked_writes

AddedFields = dict[str, np.ndarray]  # `classes`, and the fields below

_FIELDS = {  # name: type, LAS data type, description, no-data
    "treeID": ("<i4", 6, "Tree number, as in trees.csv", [0]),
    "HeightAboveGround": ("<f4", 9, "Metres above the terrain", None),
}


@dataclass(frozen=True)
class PointStatistics:
    """What a header must say of its points."""

    low: np.ndarray  # (3,)
    high: np.ndarray
    returns: np.ndarray  # (16,) points by return number


def write_points(
    path: Path,
    cloud: Cloud,
    tally: PointStatistics,
    names: list[str],
    batches: Iterable[tuple[np.ndarray, AddedFields]],
    crs: pyproj.CRS | None,
) -> None:
    """Write (n, size) bytes of records at a time, with the fields called `names`, as a LAZ file.

    `crs`, if given, replaces the input's.
    """
    form = cloud.header.point_format.id
    header, kept = _header_for(cloud.header, names, tally, crs)
    settings = lazrs.LazVlr.new_for_compression(form, header.point_format.num_extra_bytes)
    header.vlrs.append(LasZipVlr(settings.record_data()))
    class_byte, flag_bits = (15, 0xE0) if form < 6 else (16, 0)
    runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
    layout = [(f"run{i}", f"V{len(run)}") for i, run in enumerate(runs)]
    layout += [(name, _FIELDS[name][0]) for name in names]

    def fill(records: np.ndarray, added: AddedFields, part: slice) -> np.ndarray:
        records = records[part]
        filled = np.empty(len(records), layout)
        for i, run in enumerate(runs):
            filled[f"run{i}"] = records[:, run[0] : run[-1] + 1].view(f"V{len(run)}")[:, 0]
        for name in names:
            filled[name] = added[name][part]
        codes = filled.view(np.uint8).reshape(-1, filled.itemsize)[:, class_byte]
        codes[:] = codes & flag_bits | added["classes"][part]
        return filled.view(np.uint8)

    # Not laspy's writer: that measures every batch again, and gets extra fields' ranges wrong.
    with _watched(path) as stream, ThreadPoolExecutor(2) as pool:
        header.write_to(stream, encoding_errors="ignore")
        compressor = lazrs.ParLasZipCompressor(stream, settings)
        for records, added in batches:
            halves = np.s_[: len(records) // 2], np.s_[len(records) // 2 :]
            for filled in list(pool.map(fill, [records] * 2, [added] * 2, halves)):
                compressor.compress_many(filled)
        compressor.done()
        _append_trailing_records(stream, header, cloud)
        stream.seek(0)
        header.write_to(stream, ensure_same_size=True, encoding_errors="ignore")


@contextmanager
def _watched(path: Path) -> Iterator[BinaryIO]:
    """lazrs turns whatever a write raises, Ctrl-C too, into an error that says nothing."""
    with checked_writes() as opener, io.BufferedWriter(opener(path, "wb")) as stream:
        try:
            yield stream
        except lazrs.LazrsError as error:
            if "Failed to" not in str(error):
                raise
            raise KeyboardInterrupt from None


def _header_for(
    old: laspy.LasHeader, names: list[str], tally: PointStatistics, crs: pyproj.CRS | None
) -> tuple[laspy.LasHeader, np.ndarray]:
    """The output's header, and the bytes of each input record that carry over."""
    form = laspy.PointFormat(old.point_format.id)
    described, kept = _carried_fields(old, form.size)
    for name in names:
        _, kind, description, no_data = _FIELDS[name]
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

    header = copy.copy(old)
    vars(header).update(_point_format=form, _vlrs=carried(old.vlrs))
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
