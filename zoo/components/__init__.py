"""The built-in components, with one module or package per slot.

The YAML files in `registry/` map recipe names to these classes. This module imports nothing, so
that `zoo.components.details` is usable without torch.
"""
