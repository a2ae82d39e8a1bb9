"""A package, so that its conftest does not replace the suite's under the name `conftest`."""
