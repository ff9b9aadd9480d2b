"""`python -m framework` is the command `framework`."""

from framework.cli import main

if __name__ == "__main__":
    main(prog_name="framework")
