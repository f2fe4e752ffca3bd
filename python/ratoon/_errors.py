class Error(Exception):
    """The base of Ratoon's exceptions. A message names the thing, the rule and the value."""


class InputError(Error, ValueError):
    """An argument or a file breaks a rule. The object that raised it stays usable."""


class CapacityError(Error):
    """The cache that a model's sessions share is full. The call may succeed once one gives some up."""


class DeviceError(Error):
    """The device failed or ran out of memory."""
