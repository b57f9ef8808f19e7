from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="planner-refiner",
    version="0.2.0",
    description="Planner-Refiner in plain PyTorch: referring video object segmentation and temporal grounding",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    py_modules=[
        "backbones",
        "conformance",
        "explain",
        "heads",
        "objectives",
        "planner",
        "planner_refiner",
        "predict",
        "ready",
        "ready_spans",
        "ready_tuning",
        "refiner",
        "score",
        "train_rvos",
        "train_vtg",
    ],
    packages=find_packages(include=["pr_support*"]),
    package_data={"pr_support": ["**/*.safetensors", "**/*.json", "**/*.md", "**/*.txt"]},
    install_requires=[
        "av>=17",
        "einops>=0.8",
        "h5py>=3.11",
        "matplotlib>=3.8.4",
        "nltk>=3.8.1",
        "numpy>=2",
        "pillow>=10.0.1",
        "protobuf",  # for SigLIP's tokenizer, as is sentencepiece
        "pycocotools>=2.0.8",
        "safetensors>=0.8",
        "scipy>=1.13",
        "sentencepiece",
        "timm",
        "torch>=2.11",
        "torchvision",
        "tqdm>=4.60",
        "transformers>=5.17",
        "tyro>=1",
    ],
    extras_require={"benepar": ["benepar"], "test": ["benepar", "hypothesis", "pytest"]},
    entry_points={
        "console_scripts": [
            "pr-predict=predict:main",
            "pr-score=score:main",
            "pr-train-rvos=train_rvos:main",
            "pr-train-vtg=train_vtg:main",
        ]
    },
)
