"""Codex and Claude Code, from their makers' packages on PyPI, read a file through a real model."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest
from support.served import serve

pytestmark = pytest.mark.full

MODEL = "HuggingFaceTB/SmolLM3-3B"  # a smaller one loses its way in prompts of 10,000 tokens
TASK = "Reply with only a <tool_call> of {}. When you have its output, tell me the secret word."
CODEX_CONFIG = """
model = "local"
model_provider = "eadem"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
model_providers.eadem = {{ name = "Eadem", base_url = "{url}/v1" }}
"""


def packaged(package, path):
    return Path(importlib.util.find_spec(package).origin).parent / path


def codex(url, home):
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text(CODEX_CONFIG.format(url=url))
    task = TASK.format('exec_command whose cmd is "cat word.txt"')
    return [packaged("codex_cli_bin", "bin/codex"), "exec", "--skip-git-repo-check", task], {}


def claude_code(url, home):
    """Among all of its tools, this model calls none."""
    task = TASK.format('Read whose file_path is "word.txt"')
    env = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return [
        packaged("claude_agent_sdk", "_bundled/claude"),
        "-p",
        task,
        "--max-turns",
        "4",
        "--tools",
        "Read",
    ], env


@pytest.mark.parametrize("agent", [codex, claude_code])
def test_a_tool_loop_whose_second_turn_comes_from_the_cache(agent, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "word.txt").write_text("The secret word is plum.\n")
    with serve(
        MODEL, "--quant", "q4_0", "-t", 2, "--temp", 0, "--date", "2026-01-01", "--reasoning-effort", "none"
    ) as server:
        command, env = agent(server.url, tmp_path)
        env |= {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
        done = subprocess.run(
            command, cwd=work, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800
        )
        log = server.log()
    print(log, done.stdout, done.stderr[-2000:])
    (first, _), (_, cached), *_ = (
        map(int, found) for found in re.findall(r"prompt (\d+) \((\d+) cached\)", log)
    )
    assert done.returncode == 0 and "plum" in done.stdout
    assert first > 2000 and cached >= 0.95 * first
