"""A vector's file and its card, in a folder or in a repository on the Hub."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from huggingface_hub import CommitOperationAdd, HfApi, errors, hf_hub_download

# The base of the errors of whichever HTTP library this release of the client is built on.
from huggingface_hub.errors import HTTPError  # type: ignore[attr-defined]

from tonesteer._residual import is_hub_id
from tonesteer._storage.atomic import write_atomically
from tonesteer._storage.card import is_unedited, write_card
from tonesteer._storage.file import check_size, encode
from tonesteer._storage.record import Record

FILE_NAME = "steering_vector.safetensors"
CARD_NAME = "README.md"

_logger = logging.getLogger(__name__)
_KEPT = "Kept the edited card in %s. Delete it to get a fresh one."
_LOG_IN = "run `hf auth login` or pass a token"


def write_folder(record: Record, folder: str | os.PathLike[str]) -> None:
    """Write the file, and the card unless the user has one of their own there."""
    write_atomically(Path(folder, FILE_NAME), encode(record))
    card = Path(folder, CARD_NAME).expanduser()
    if not card.exists() or is_unedited(card.read_bytes()):
        write_atomically(card, write_card(record))
    else:
        _logger.info(_KEPT, folder)


def upload(
    record: Record,
    repo_id: str,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    private: bool | None = None,
    subfolder: str | None = None,
    commit_message: str | None = None,
) -> str:
    """Commit the file, and the card unless the user has edited it there. Return their page."""
    if not is_hub_id(repo_id):
        raise ValueError(f"{repo_id!r} is not a Hub id. Give one such as 'me/tone'.")
    if not isinstance(private, bool | None):
        raise TypeError(f"private must be True, False or None, not {private!r}.")
    inside, data, revision = _inside(subfolder), encode(record), revision or None
    file, card = (str(PurePosixPath(inside, name)) for name in (FILE_NAME, CARD_NAME))
    api = HfApi(token=token)
    with _explained(f"Cannot push to {repo_id}", revision, file):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        head = api.model_info(repo_id)
        # `create_repo` leaves an existing repository as it is, without a word.
        if private and not head.private:
            raise ValueError(
                f"{repo_id} is public, and a private push was asked for, so nothing was uploaded. "
                "Make it private in its settings, or choose another name."
            )
        if revision:
            try:
                head = api.model_info(repo_id, revision=revision)
            except errors.RevisionNotFoundError:
                api.create_branch(repo_id, branch=revision, revision=head.sha)
        operations = [CommitOperationAdd(file, data)]
        if card not in {sibling.rfilename for sibling in head.siblings or ()} or is_unedited(
            Path(hf_hub_download(repo_id, card, revision=head.sha, token=token)).read_bytes()
        ):
            text = write_card(record, repo_id, revision=revision, subfolder=inside)
            operations.append(CommitOperationAdd(card, text))
        else:
            _logger.info(_KEPT, repo_id)
        api.create_commit(
            repo_id,
            operations,
            commit_message=commit_message or "Upload the steering vector",
            revision=revision,
            parent_commit=head.sha,  # So that an edit made since the card was read is not lost.
        )
    page = f"/tree/{quote(revision or 'main', safe='')}/{quote(inside)}".rstrip("/")
    return f"{api.endpoint}/{repo_id}{page if revision or inside else ''}"


def locate(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    subfolder: str | None = None,
) -> Path:
    """The file that a name means: a local file, the one in a local folder, or a download."""
    inside, local = _inside(subfolder), Path(name).expanduser()
    file = str(PurePosixPath(inside, FILE_NAME))
    if name and local.exists():
        if revision:
            raise ValueError(f"{name} is a local path, which has no revisions. Leave revision out.")
        if not local.is_dir():
            if inside:
                raise ValueError(f"{name} is a file, which has no subfolders. Leave subfolder out.")
            return local
        if not (local / file).exists():
            raise FileNotFoundError(
                f"The folder {name} has no {file}. Give the vector's own file, or a folder "
                "that save_pretrained wrote."
            )
        return local / file
    # A mistyped path is not sent to the Hub.
    if not (isinstance(name, str) and "/" in name and is_hub_id(name)) or (
        local.suffix in (".safetensors", ".gguf")
    ):
        raise FileNotFoundError(
            f"There is no file or folder {os.fspath(name)!r}, nor is it a Hub id such as 'me/tone'."
        )
    with _explained(f"There is no local {name}, and it cannot be downloaded", revision, file):
        found = hf_hub_download(name, file, revision=revision, token=token, dry_run=True)
        check_size(found.file_size or 0, name)
        return Path(hf_hub_download(name, file, revision=revision, token=token))


def _inside(subfolder: str | None) -> str:
    path = PurePosixPath(subfolder or "")
    if path.is_absolute() or ".." in path.parts or "\\" in str(path) or not str(path).isprintable():
        raise ValueError(f"subfolder must be a relative path such as 'a/b', not {subfolder!r}.")
    return "/".join(path.parts)


@contextmanager
def _explained(failure: str, revision: str | None, file: str) -> Iterator[None]:
    """Turn the client's errors into an OSError with the cause and the remedy."""
    try:
        yield
    except errors.GatedRepoError as error:
        raise PermissionError(
            f"{failure}: the repository is gated. Ask for access on its page, then {_LOG_IN}."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise FileNotFoundError(
            f"{failure}: the Hub shows no such repository. Check the name or, if it is "
            f"private, {_LOG_IN}."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise FileNotFoundError(
            f"{failure}: the repository has no revision {revision!r}. Check its branches and tags."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise FileNotFoundError(
            f"{failure}: the repository has no {file}. Check the subfolder, and that it holds "
            "a tonesteer vector."
        ) from error
    except (
        HTTPError,
        JSONDecodeError,
        errors.LocalEntryNotFoundError,
        errors.OfflineModeIsEnabled,
        RuntimeError,
    ) as error:
        # Many 1.x clients retry a refused connection on a session that they have just closed.
        if isinstance(error, RuntimeError) and "client has been closed" not in str(error):
            raise
        # Where a download finds nothing in the cache either, the Hub's answer is the cause.
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
        if status in (401, 403):
            raise PermissionError(
                f"{failure}: the Hub refused access ({status}). Check the name, and {_LOG_IN} "
                "that has the rights for this."
            ) from error
        if status == 412:
            raise OSError(f"{failure}: someone committed to it meanwhile. Try again.") from error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.is_client_error:
            raise OSError(
                f"{failure}: the Hub says {cause.server_message!r} ({status})."
            ) from error
        raise ConnectionError(
            f"{failure}: the Hub is down or cannot be reached. Check the connection, and that "
            "HF_HUB_OFFLINE is not set, then try again."
        ) from error
