"""All that `data` and `cli` use of the insides of other packages. Whatever is not here may change without them."""

from typing import Any

from ._backends._started import Started, done
from ._decode._buffer import Reader, current_reader, requests_for
from ._decode._builtin import BuiltinDecoder
from ._decode._choice import can_use, decoder_name, describe_decoders
from ._decode._disk import read_bytes
from ._decode._encoded import EncodedBatch, EncodedImage, FetchedImage, ReadBatch, named_bytes
from ._decode._files import Files, new_table, parse_files, read_file, read_files, read_views
from ._decode._header import Header
from ._decode._modes import ImageReadMode
from ._decode._options import DECODERS, DecoderOptions
from ._decode._request import DONE, FAILED
from ._record._given import Given, are_plain
from ._record._host_targets import Home, host_array, lower
from ._record._pending import Form, Kind, Pending, is_pil, kind_of, lift, plain_array
from ._record._sample import columns_of, flatten, unflatten
from ._run._batch import start_batch
from ._run._call import Call
from ._run._collate import Collate, check_collate
from ._run._execute import Output, execute
from ._run._failures import Failures
from ._run._force import finish
from ._run._padded import Padded, PaddedImages, PaddedRows
from ._run._source_map import Geometry
from .interop._convert import convert, place
from .interop._framework import Framework, framework_named, framework_of
from .interop._gpu import HOST, Driver, Gpu
from .interop._host_memory import address_of, address_of_bytes
from .ops._primitive import PRIMITIVES, Options, run_eagerly
from .raw_kernels._op_arguments import NMS_CHUNK, Pool
from .transforms.v2._mosaic import takes_four
from .transforms.v2._transform import Transform, record
from .transforms.v2._user_code import takes_several
from .transforms.v2.functional._box_formats import to_corners
from .tv_tensors._targets import unread_file
from .tv_tensors._wrappers import parse_layout, with_metadata

__all__ = [
    "DECODERS",
    "DONE",
    "FAILED",
    "HOST",
    "NMS_CHUNK",
    "PRIMITIVES",
    "BuiltinDecoder",
    "Call",
    "Collate",
    "DecoderOptions",
    "Driver",
    "EncodedBatch",
    "EncodedImage",
    "Failures",
    "FetchedImage",
    "Form",
    "Framework",
    "Geometry",
    "Given",
    "Gpu",
    "Header",
    "Home",
    "ImageReadMode",
    "Kind",
    "Options",
    "Output",
    "Padded",
    "PaddedImages",
    "PaddedRows",
    "Pending",
    "Pool",
    "ReadBatch",
    "Reader",
    "Started",
    "address_of",
    "address_of_bytes",
    "are_plain",
    "bytes_of",
    "call_for",
    "can_use",
    "check_collate",
    "collate_for",
    "columns_of",
    "convert",
    "current_reader",
    "decode_with_pillow",
    "decoder_name",
    "describe_decoders",
    "device_of",
    "done",
    "engine_of",
    "execute",
    "files_of",
    "finish",
    "flatten",
    "framework_named",
    "framework_of",
    "header_of",
    "host_array",
    "is_pil",
    "kind_of",
    "lift",
    "lower",
    "named_bytes",
    "new_table",
    "parse_files",
    "parse_layout",
    "place",
    "plain_array",
    "read_bytes",
    "read_file",
    "read_files",
    "read_views",
    "record",
    "requests_for",
    "run_eagerly",
    "settings_of",
    "start_batch",
    "starts_with_user_code",
    "takes_four",
    "takes_several",
    "to_corners",
    "unflatten",
    "unread_file",
    "with_bytes",
    "with_metadata",
]


def call_for(chain: Transform, to: str | None, device: Any, decoder: str | None = None) -> Call:
    return chain._batch_call(to, device, decoder)


def collate_for(chain: Transform, collate: Collate) -> Collate:
    return chain._collate_for(collate)


def starts_with_user_code(chain: Any) -> bool:
    """Whether the first step is not ours, and so may be what opens a sample's files."""
    while isinstance(chain, Transform) and chain._is_container and type(chain).__name__ != "OnImages":
        chain = chain.transforms[0]  # type: ignore[attr-defined]
    return not type(chain).__module__.startswith(("gpuvision.", "torchvision.")) or type(chain).__name__ == "Lambda"


def device_of(chain: Transform) -> Any:
    return chain._device


def engine_of(chain: Transform) -> str | None:
    return chain._engine


def settings_of(crop_mirror_normalize: Any) -> Any:
    return crop_mirror_normalize._settings


def bytes_of(image: EncodedImage) -> bytes:
    return image._read()


def with_bytes(image: EncodedImage) -> EncodedImage:
    return image._with_bytes()


def header_of(image: EncodedImage) -> Header:
    image._size()
    assert image._header is not None
    return image._header


def files_of(batch: EncodedBatch) -> Files:
    return batch._files()


def decode_with_pillow(*arguments: Any) -> Any:
    from ._decode import _pillow  # Importing Pillow takes a while, and most batches never need it.

    return _pillow.decode(*arguments)
