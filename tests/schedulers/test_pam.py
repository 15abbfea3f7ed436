import pytest

from jobreaper.ssh import pam

HERS = "pam_env.so user_readenv=1"


@pytest.mark.parametrize(
    ("stack", "included"),
    [
        ("session required pam_limits.so\n|", ""),
        ("session required pam_env.so user_readenv=0\n|", ""),
        (f"# session required {HERS}\n|", ""),
        (
            f"session optional pam_systemd.so\n|session required {HERS}\nsession required {HERS}\n",
            "",
        ),
        (f"|-session [success=ok default=bad] /lib/security/{HERS}\n", ""),
        ("|session required pam_env.so \\\n  user_readenv=1\n", ""),
        ("session required pam_limits.so\n|@include other\n", f"session required {HERS}"),
        ("|session substack other\n", f"session required {HERS}"),
        ("account include other\n|", f"auth required {HERS}"),
        ("auth include other\n", f"auth required {HERS}"),
        (f"session required pam_limits.so\nauth required {HERS}\n", ""),
    ],
)
def test_our_hook_comes_before_her_variables_or_not_at_all(mocker, tmp_path, stack, included):
    """`|` marks the place; with none there is no safe one."""
    mocker.patch.object(pam, "_FOLDERS", [str(tmp_path)])
    (tmp_path / "other").write_text(included)
    expected = stack.index("|") if "|" in stack else None
    assert pam.latest_safe_place(stack.replace("|", "")) == expected
