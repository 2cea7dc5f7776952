"""Show each job in the Python reference with the keywords that a caller passes."""

import inspect

import griffe

import pc3d


class CallerSignatures(griffe.Extension):
    """In the source, a job takes one options object, which a decorator spreads into keywords."""

    def on_package(self, *, pkg: griffe.Module, **context: object) -> None:
        """Replace each public function's parameters with those that it has when imported."""
        for name in dir(pc3d):
            function = getattr(pc3d, name)
            if inspect.isfunction(function):
                parameters = inspect.signature(function).parameters.values()
                pkg[name].final_target.parameters = griffe.Parameters(*map(_convert, parameters))


def _convert(parameter: inspect.Parameter) -> griffe.Parameter:
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    return griffe.Parameter(parameter.name, kind=kind, default=default)
