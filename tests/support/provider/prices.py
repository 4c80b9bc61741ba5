"""What the mock provider charges, in micros, copied by hand from the providers' price lists."""

from fractions import Fraction
from math import ceil

# For a token in, and a token out.
TOKENS = {
    "gpt-4o": ("2.5", "10"),
    "gpt-4o-mini": ("0.15", "0.6"),
    "gpt-5": ("1.25", "10"),
    "gpt-3.5-turbo-instruct": ("1.5", "2"),
    "text-embedding-3-small": ("0.02", "0"),
    "text-embedding-3-large": ("0.13", "0"),
    "gpt-4o-mini-tts": ("0.6", "12"),
    "gpt-4o-transcribe": ("6", "10"),
    "gpt-image-1": ("5", "40"),
    "claude-haiku-4-5": ("1", "5"),
    "claude-sonnet-4-5": ("3", "15"),
    "gemini-2.5-flash": ("0.3", "2.5"),
    "gemini-2.5-pro": ("1.25", "10"),
    "gemini-embedding-001": ("0.15", "0"),
}
# For a character, a second of sound, an image, and a second of video.
UNITS = {"tts-1": 15, "whisper-1": 100, "dall-e-2": 20_000, "sora-2": 100_000}
BATCH = Fraction(1, 2)


def of_tokens(model, tokens_in, tokens_out, factor=1):
    rate_in, rate_out = map(Fraction, TOKENS[model])
    return ceil((tokens_in * rate_in + tokens_out * rate_out) * factor)
