"""An estimate of how many tokens a text takes, which errs high."""


def estimate(text: str) -> float:
    data = text.encode(errors="replace")
    letters = len(data) - len(data.translate(None, b"abcdefghijklmnopqrstuvwxyz "))
    return letters / 3.2 + (len(data) - letters)
