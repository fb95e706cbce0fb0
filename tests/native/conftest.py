from tests.native.agreement import vector_width  # noqa: F401
