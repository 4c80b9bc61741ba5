import sys


def main() -> None:
    # Claude Code runs the status line after every message, and Typer alone takes longer than it.
    if sys.argv[1:2] == ["statusline"]:
        from meterbook.cli import statusline

        if (options := statusline.plain_options(sys.argv[2:])) is not None:
            statusline.print_line(**options)
            return
    from meterbook.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
