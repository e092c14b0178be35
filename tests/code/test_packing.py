"""Which files of a folder are sent, and what the user is told."""

import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from controller.errors import ConfigError
from moorage._code import pack, selection

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "project", {"train.py": ""})


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def members(archive):
    with tarfile.open(fileobj=io.BytesIO(archive.data)) as tar:
        return {each.name: each for each in tar}


def sent(folder, script=None):
    return {name for name, each in members(pack(folder, script)).items() if not each.isdir()}


def test_credentials_environments_and_caches_stay_whatever_the_ignore_files_say(folder):
    secret = [".env", ".env.local", "a/prod.env", "a/ID_RSA", "tls.key", ".aws/config", ".netrc"]
    generated = [".git/config", "a/__pycache__/b.pyc", "any/pyvenv.cfg", "any/lib/b.py"]
    by_content = {
        "deploy": KEY,
        "account.json": '{"private_key": "' + KEY.replace("\n", "\\n") + '"}',
        "cluster.yaml": "user:\n  client-key-data: LS0tLS1CRUdJTiBSU0EgUFJJ",
    }
    kept = {
        ".moorageignore": "!*\n",
        "env.py": "",
        "credentials/__init__.py": "",
        "keys.py": 'HEADER = "-----BEGIN RSA PRIVATE KEY-----"\n',
    }
    write(folder, dict.fromkeys(secret + generated, "x") | by_content | kept)
    os.mkfifo(folder / "pipe")
    assert sent(folder) == {"train.py", *kept}
    assert pack(folder).notes() == [
        f"sent 5 files (46 bytes) from {folder}: "
        ".moorageignore, credentials/, env.py, keys.py, train.py",
        "left out (may hold credentials): .aws/, .env, .env.local, .netrc, account.json, "
        "cluster.yaml, deploy, tls.key and 2 more",
        "left out (not regular files): pipe",
        "left out (version control, environments and caches): .git/, any/, a/__pycache__/",
    ]


def test_copies_of_credentials_and_files_of_one_token_stay(folder):
    copies = [".env~", "#.env#", ".prod.env.swp", ".netrc.swp", "tls.key.bak", "kaggle (1).json"]
    named = [".hf_token", "openai_api_key.txt", "ann_accessKeys.csv", ".dvc/config.local"]
    token = "hf_" + "aB3" * 11
    by_content = {
        "token.txt": f"\ufeff{token}\r\n",
        "login.sh": f"export HF_TOKEN='{token}'\n",
        "cluster": f"current-context: a\nusers:\n- user:\n    token: {'aB3' * 9}\n",
    }
    kept = {
        "tokens.txt": "<blk> 0\n",
        "name.txt": "sk-learn-random-forest-baseline\n",
        "download.py": f"import hub\nhub.login('{token}')\n",
        "api_key.py": "",
        "train.py~": "",
        ".dvc/config": "",
    }
    write(folder, dict.fromkeys([*copies, *named, "secrets/db.txt"], "x") | by_content | kept)
    assert sent(folder) == {"train.py", *kept}


def test_a_repository_inside_the_folder_has_its_own_excludes(folder):
    write(folder, {"lib/.git/info/exclude": "/notes\n", "lib/notes": "", "lib/a": "", "notes": ""})
    assert sent(folder) == {"train.py", "lib/a", "notes"}


def test_only_a_link_to_what_is_sent_is_kept(folder, tmp_path):
    write(tmp_path, {"outside/data": "x", "project/.env": "x", "project/lib/a.py": ""})
    inside = {"absolute": folder / "lib/a.py", "package": "lib", "lib/top": ".."}
    others = {"out": "../outside", "file": tmp_path / "outside/data", "env": ".env", "loop": "loop"}
    for name, target in (inside | others | {"indirect": "out/data"}).items():
        (folder / name).symlink_to(target)
    archive = pack(folder)
    links = {name: each.linkname for name, each in members(archive).items() if each.issym()}
    assert links == {"absolute": "lib/a.py", "package": "lib", "lib/top": ".."}
    assert "left out (links to what is not sent): env, file, indirect, loop, out" in archive.notes()


@pytest.mark.skipif(not shutil.which("git"), reason="compares with git")
def test_it_ignores_what_git_does(tmp_path):
    names, chance = ["a", "b", "a.log", "c d", "#e"], random.Random(1)
    globs = ["a", "b", "*", "**", "*.log", "?", "[ab]", "c d", "\\#e", "a*"]

    def path(parts, most):
        return "/".join(chance.choices(parts, k=chance.randint(1, most)))

    def rule():
        start, end = chance.choice(["", "", "/", "!", "!/"]), chance.choice(["", "", "/", " "])
        return f"{start}{path(globs, 3)}{end}\n"

    subprocess.run(["git", "init", "-q", root := tmp_path / "repository"], check=True)
    for number in range(30):
        files = {f"a/{path(names, 4)}" for _ in range(25)}
        files = {each for each in files if not any(f.startswith(f"{each}/") for f in files)}
        places = {"", "a/", *(chance.choice(sorted(files)).rpartition("/")[0] + "/" for _ in "12")}
        rules = {f"{each}.gitignore": "".join(rule() for _ in "123") for each in sorted(places)}
        top = write(root / str(number), dict.fromkeys(files, "") | rules)
        listing = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
        of_git = subprocess.check_output(listing, cwd=top / "a", text=True).split("\0")[:-1]
        write(top, {"a/.moorageignore": "!/.moorageignore"})
        assert sent(top / "a") - {".moorageignore"} == set(of_git), rules


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rules_come_from_the_user_the_repository_and_our_own_file(tmp_path, home, encoding):
    rules = {
        "home/.gitconfig": "[core]\r\n\texcludesFile = ~/ignored\r\n",
        "home/ignored": "mine\r\n",
        "main/.git/info/exclude": "local\r\n",
        "main/.git/worktrees/tree/commondir": "../..\n",
        "tree/.git": "gitdir: ../main/.git/worktrees/tree\n",
        "tree/.gitignore": "*.bin\r\n[\r\n",
        "tree/src/.moorageignore": "!vocabulary.bin\r\nnotes/\r\n.moorageignore",
    }
    write(tmp_path, {name: text.encode(encoding) for name, text in rules.items()})
    names = ["train.py", "mine", "local", "model.bin", "vocabulary.bin", "notes/a"]
    folder = write(tmp_path / "tree/src", dict.fromkeys(names, ""))
    assert sent(folder) == {"train.py", "vocabulary.bin"}


def test_a_script_that_would_be_left_out_is_refused_with_the_fix(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/\n"})
    folder = write(tmp_path / "scratch", {"try.py": "", "private.csv": "", "key.py": KEY})
    with pytest.raises(ConfigError, match=r"ignored by `scratch` in .*gitignore.*`!try.py`"):
        pack(folder, "try.py")
    write(folder, {".moorageignore": "!*.py"})
    assert sent(folder, "try.py") == {"try.py"}
    with pytest.raises(ConfigError, match=r"key.py cannot be sent \(may hold credentials\)"):
        pack(folder, "key.py")


def test_of_a_home_or_temporary_folder_only_the_programs_go(home, folder):
    folder.chmod(0o1777)
    for shared in home, home / "Downloads", folder:
        write(shared, dict.fromkeys(["run.sh", "train.py", "taxes.pdf", "other/a.py"], ""))
        assert sent(shared, "run.sh") == {"run.sh", "train.py"}
        assert "give the program a folder of its own" in pack(shared).notes()[1]


def test_a_folder_past_a_limit_is_refused_before_any_file_is_read(folder, monkeypatch):
    write(folder, {"data/a": "", "data/b": "", "model.pt": ""})
    os.truncate(folder / "data/a", 2**40)
    os.truncate(folder / "model.pt", 3 * 2**20)
    with pytest.raises(ConfigError, match=r"256 MiB.* data/ \(1024 GiB\), model.pt \(3 MiB\)"):
        pack(folder)
    monkeypatch.setattr(selection, "MOST_ENTRIES", 4)
    with pytest.raises(ConfigError, match=r"more than 4 files.* in data/ \(3\).*\.moorageignore"):
        pack(folder)
    write(folder, {".moorageignore": "data"})
    assert sent(folder) == {".moorageignore", "model.pt", "train.py"}


def test_the_same_files_give_the_same_archive(tmp_path):
    odd = os.fsdecode(b"\xff\x1b[2J")
    files = {"run.sh": "echo", "b/" + "long" * 50: "x", odd: "y"}
    first, second = (
        write(tmp_path / "1", files),
        write(tmp_path / "2", dict(reversed(files.items()))),
    )
    (first / "run.sh").chmod(0o700)
    (second / "run.sh").chmod(0o4775)
    os.utime(second / odd, (1, 1))
    archive = pack(first)
    assert archive.fields == pack(second).fields
    assert [members(archive)[name].mode for name in files] == [0o755, 0o644, 0o644]
    assert archive.notes()[0].isprintable()
