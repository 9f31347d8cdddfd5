class Refusal(Exception):
    """A request that cannot be served, with the HTTP status and the words to say so."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
