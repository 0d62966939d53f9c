"""The C library's file and memory functions, for compiled code. Addresses are integers."""

from typing import Any

from numba import types

_WORD, _INT = types.int64, types.int32

open_file: Any = types.ExternalFunction("open", _INT(_WORD, _INT))
close_file: Any = types.ExternalFunction("close", _INT(_INT))
lseek: Any = types.ExternalFunction("lseek", _WORD(_INT, _WORD, _INT))
pread: Any = types.ExternalFunction("pread", _WORD(_INT, _WORD, _WORD, _WORD))
memcpy: Any = types.ExternalFunction("memcpy", _WORD(_WORD, _WORD, _WORD))
memchr: Any = types.ExternalFunction("memchr", _WORD(_WORD, _INT, _WORD))
memset: Any = types.ExternalFunction("memset", _WORD(_WORD, _INT, _WORD))
memmove: Any = types.ExternalFunction("memmove", _WORD(_WORD, _WORD, _WORD))
memcmp: Any = types.ExternalFunction("memcmp", _INT(_WORD, _WORD, _WORD))
