"""Pretrained weights: finding them, fetching them and naming their revision. They are never replaced by random ones."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from search_spaces.errors import InputError
from study.workspace.files import read_json
from study.workspace.stage import digest

INCEPTION_FILE = "inception-2015-12-05.pt"
_DIFFUSERS = ("config.json", "diffusion_pytorch_model.safetensors")
_TRANSFORMERS = ("config.json", "preprocessor_config.json", "model.safetensors|pytorch_model.bin")
_TOKENIZER = ("tokenizer_config.json", "vocab.json|tokenizer.json", "merges.txt|tokenizer.json")

# The files that each use of a model reads. Of alternatives, the first that exists counts.
FILES = {
    "unet": (*(f"unet/{name}" for name in _DIFFUSERS), "scheduler/scheduler_config.json"),
    "checkpoint's vae": tuple(f"vae/{name}" for name in _DIFFUSERS),
    "text encoder": (
        *("text_encoder/config.json", "text_encoder/model.safetensors"),
        *("tokenizer/" + name.replace("|", "|tokenizer/") for name in _TOKENIZER),
    ),
    "vae": _DIFFUSERS,
    "backbone": ("model.safetensors",),
    "inception": (INCEPTION_FILE,),
    "clip": _TRANSFORMERS,
    "dinov2": _TRANSFORMERS,
    "vgg16": ("config.json", "model.safetensors"),
}

# What config.json must call a metric's network. On any other, the number would not be that metric.
NETWORKS = {"clip": ("clip", "clip_vision_model"), "dinov2": ("dinov2",), "vgg16": ("vgg16",)}


@dataclass(frozen=True)
class Weights:
    """The pretrained weights that a `setting` names, for one `use` among those in FILES."""

    setting: str
    use: str
    name: str | None
    """A hub name or an absolute folder. None is clean-fid's own Inception."""

    def __str__(self) -> str:
        return f"{self.name or INCEPTION_FILE} ({self.use})"

    @property
    def is_local(self) -> bool:
        return self.name is not None and Path(self.name).is_absolute()

    def find(self, commit: str | None = None) -> Path | None:
        """Return their folder, if they are on this machine."""
        if self.name is None or self.is_local:
            folder = self._looked_in()
        else:
            from huggingface_hub import try_to_load_from_cache

            first = FILES[self.use][0]
            try:
                cached = try_to_load_from_cache(self.name, first, revision=commit)
            except ValueError:
                return None
            if not isinstance(cached, str):
                return None
            folder = Path(cached).parents[first.count("/")]
        return folder if all(self._files(folder)) else None

    def obtain(self, commit: str | None = None) -> Path:
        """Return their folder, downloaded if need be. Raises InputError with the folder looked in and the remedy."""
        folder = self.find(commit)
        cause = ""
        if folder is None and not self.is_local:
            try:
                self._download(commit)
            except Exception as error:  # the hub's client has no common error class
                cause = f" The download failed: {str(error).strip().splitlines()[0]}"
            folder = self.find(commit)
        if folder is None:
            raise InputError(
                f"{self.setting}: the weights {self} are not in {self._looked_in()}.{cause}\nRun `study fetch` where "
                f"there is internet and copy that folder here, or set {self.setting} to a folder with "
                f"{', '.join(name.replace('|', ' or ') for name in FILES[self.use])}."
            )
        if self.use in NETWORKS:
            self._require_network(folder)
        return folder

    def _require_network(self, folder: Path) -> None:
        config = read_json(folder / "config.json")
        network = config.get("model_type") or config.get("architecture")
        if network not in NETWORKS[self.use]:
            raise InputError(f"{self.setting}: {self.name} holds a {network}. This metric is defined on {self.use}.")

    def revision(self, folder: Path) -> str:
        """Return the hub's commit, or else a digest of the files."""
        if self.name and not self.is_local:
            return folder.name
        checksums = []
        for file in filter(None, self._files(folder)):
            with file.open("rb") as opened:
                checksums.append(hashlib.file_digest(opened, "sha256").hexdigest())
        return digest(checksums)

    def _files(self, folder: Path) -> list[Path | None]:
        """Find each file that this use reads. A missing one is None."""
        return [next(filter(Path.is_file, map(folder.joinpath, name.split("|"))), None) for name in FILES[self.use]]

    def _looked_in(self) -> Path:
        if self.name and self.is_local:
            return Path(self.name)
        from huggingface_hub.constants import HF_HOME, HF_HUB_CACHE

        # Inception is not on the hub, but lies beside its cache, so that sharing HF_HOME shares all the weights.
        return Path(HF_HUB_CACHE) if self.name else Path(HF_HOME, "ordinal-study")

    def _download(self, commit: str | None) -> None:
        from huggingface_hub import constants, hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        if constants.HF_HUB_OFFLINE:
            raise ConnectionError("HF_HUB_OFFLINE is set.")
        if self.name is None:
            from cleanfid.downloads_helper import inception_url
            from torch.hub import download_url_to_file

            self._looked_in().mkdir(parents=True, exist_ok=True)
            download_url_to_file(inception_url, str(self._looked_in() / INCEPTION_FILE))
            return
        for alternatives in FILES[self.use]:
            for name in alternatives.split("|"):
                try:
                    hf_hub_download(self.name, name, revision=commit)
                    break
                except RemoteEntryNotFoundError:
                    continue


@dataclass
class Revisions:
    """The revision of all the weights that a study has asked about. Unless `download` is set, a missing one is None."""

    download: bool
    known: dict[Weights, str | None] = field(default_factory=dict)

    def of(self, weights: Weights) -> str:
        if weights not in self.known:
            folder = weights.obtain() if self.download or weights.is_local else weights.find()
            self.known[weights] = weights.revision(folder) if folder else None
        return self.known[weights] or f"missing {weights}"

    def faults_here(self) -> list[str]:
        """Obtain all the known weights on this machine. Returns why any cannot be had at their revision."""
        faults = []
        for weights, revision in self.known.items():
            try:
                folder = weights.obtain(revision)
            except InputError as error:
                faults.append(str(error))
                continue
            if revision and weights.revision(folder) != revision:
                faults.append(f"{weights.setting}: the files in {folder} differ from the driver's. Copy them again.")
        return faults
