import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
INIT = (HERE / "optimized_transformer/__init__.py").read_text("utf-8")
# tensorflow-text has no wheels for Windows; only the text export needs it.
HAS_TEXT = "sys_platform != 'win32'"
HUB = ["huggingface-hub>=0.30", "safetensors>=0.4"]

setup(
    name="optimized_transformer",
    version=re.findall(r'__version__ = "(.+)"', INIT)[0],
    description="Neural machine translation on TensorFlow and Keras 3",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=find_packages(include=["optimized_transformer*"]),
    package_data={
        "optimized_transformer": ["py.typed"],
        "optimized_transformer.data": ["tatoeba/*"],
    },
    install_requires=[
        "absl-py>=2.1",
        "babel>=2.14",
        "filelock>=3.13",
        "google-re2>=1.1",
        "keras>=3.16",
        "langcodes[data]>=3.5",
        "lxml>=5",
        "matplotlib>=3.8",
        "noto-cjk-sans-otc==0.0.1",
        "numpy>=2.2,<2.6",  # TensorFlow 2.22 fails to import beside 2.6.
        "opencc>=1.1.9",
        "platformdirs>=4",
        "pydantic>=2.7",
        "regex>=2024.4",
        "sacrebleu>=2.6",
        "sentencepiece>=0.2.3",
        "sentencex>=1.0.32",
        "tensorboard>=2.22",
        "tensorflow>=2.22",
        "tensorflow-serving-api>=2.21",
        f"tensorflow-text>=2.22; {HAS_TEXT}",
        "tqdm>=4.66",
    ],
    extras_require={
        "gpu": ["tensorflow[and-cuda]>=2.22"],
        "ctranslate2": ["ctranslate2>=4.5"],
        "hub": HUB,
        "marian": [*HUB, "torch>=2.6"],
        "test": [
            "build",
            "ctranslate2",
            "huggingface-hub",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "safetensors",
        ],
    },
    entry_points={"console_scripts": ["optimized-transformer = optimized_transformer.cli:main"]},
)
