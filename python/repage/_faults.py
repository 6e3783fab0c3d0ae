"""The error for things that the user can put right."""


class Fault(RuntimeError):
    """Something wrong with the machine or the input. The command prints it without a traceback."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem}\nFix: {fix}" if fix else problem)
        self.problem = problem
        self.fix = fix
