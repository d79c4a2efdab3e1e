"""Whisper transcribes synthetic speech, on the device that the profile names."""

import os
import subprocess
from pathlib import Path

import jiwer
import numpy as np
import pytest
from faster_whisper import WhisperModel

SENTENCES = [
    "The weather is very cold this morning.",
    "Please put the book on the table near the window.",
    "We are going to the market to buy some bread and milk.",
    "My brother works in a small office in the city.",
    "The children were playing in the garden after school.",
]
WORDS = jiwer.Compose(
    [jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.ReduceToListOfListOfWords()]
)


@pytest.fixture(scope="session")
def model():
    device = os.environ.get("WHISPER_DEVICE", "cpu")
    precision = os.environ.get("WHISPER_PRECISION", "float32")
    return WhisperModel(str(Path(__file__).parent / "model"), device, compute_type=precision)


def transcribe(model, audio, **options):
    # With no sampling, the same audio gives the same words.
    segments, _ = model.transcribe(audio, language="en", temperature=0, **options)
    return " ".join(segment.text.strip() for segment in segments)


def speak(sentence, file):
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file, sentence], check=True)
    return str(file)


def test_speech_is_transcribed(model, tmp_path, record_property):
    heard = [transcribe(model, speak(it, tmp_path / "speech.wav")) for it in SENTENCES]
    wer = jiwer.wer(SENTENCES, heard, reference_transform=WORDS, hypothesis_transform=WORDS)
    record_property("wer", round(wer, 4))
    # What CTranslate2 says that it used, which need not be what was asked for.
    record_property("device", model.model.device)
    record_property("precision", model.model.compute_type)
    assert wer < 0.5, heard


def test_silence_gives_no_words(model):
    assert transcribe(model, np.zeros(32000, "float32"), vad_filter=True) == ""
