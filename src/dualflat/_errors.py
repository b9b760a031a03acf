"""The exceptions that every layer may raise."""


class DomainError(ValueError):
    """A point lies outside the set on which a geometry or a family is defined."""


class DataTypeError(ValueError, TypeError):
    """The data is of a type that cannot be read as a table."""


class BoundaryWarning(UserWarning):
    """A fit lies on the edge of its parameter range, where standard errors do not hold."""


class CollinearityWarning(UserWarning):
    """Some columns of a regression repeat others, so their coefficients are not determined."""


class LateText(ValueError):
    """A file's column turned out to be text. It is read as that from now on, so start again."""
