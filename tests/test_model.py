import pytest

from jobreaper.model import file_name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("", ""),
        ("16.node-1", "16.node-1"),
        ("..", "%2e."),
        ("-rf", "%2drf"),
        ("a_b/c", "a%5fb%2fc"),
        ("\u0663", "%d9%a3"),
        ("a\n", "a%0a"),
    ],
)
def test_text_becomes_one_harmless_part_of_a_path(text, name):
    assert file_name(text) == name
