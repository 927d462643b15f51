"""The errors that a caller can act on. Each has a one-line message that names the cause."""


class GisError(Exception):
    """Base of every error that gis-engine raises on purpose."""


class InputError(GisError, ValueError):
    """An argument or a file's content cannot be used."""


class MissingFileError(GisError, FileNotFoundError):
    """A file or folder does not exist."""


class FrameRangeError(InputError, IndexError):
    """A frame number lies outside the video."""


class WeightsError(GisError):
    """A model's weights cannot be had or read."""


class BackendError(GisError, RuntimeError):
    """The device, runtime or kernel back end asked for cannot run here."""


class UnreadableFrameError(InputError):
    """A frame is there but will not decode."""


class WriteError(GisError, OSError):
    """Output could not be written. What stood in its place is untouched."""


class DeviceMemoryError(GisError, MemoryError):
    """The GPU ran out of memory. The work is intact."""


class CutOffWarning(UserWarning):
    """A file ends before its video does. The frames that it still holds can be used."""
