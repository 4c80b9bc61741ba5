"""The session logs of Claude Code and Codex."""
