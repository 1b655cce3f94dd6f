import pytest

pytest.register_assert_rewrite("tests.docs.by_language", "tests.docs.claims")
