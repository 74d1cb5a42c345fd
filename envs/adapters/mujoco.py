"""What Gymnasium's MuJoCo tasks need besides the ordinary adapter."""

import logging
from importlib.util import find_spec
from typing import Any

from qsweep.errors import UserError

logger = logging.getLogger("qsweep")


def prepare_mujoco(name: str) -> None:
    """Check that the task `name` has its packages, and send MuJoCo's warnings to the log."""
    if not (find_spec("mujoco") and find_spec("imageio")):
        raise UserError(f"{name} needs qsweep's `mujoco` extra: pip install 'gymnasium[mujoco]'")
    import mujoco

    # Left alone, it prints a warning for each instance, and adds it to a file in the project.
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_warning)


def _log_warning(text: str) -> None:
    if "deprecated" not in text:  # Deprecations are about Gymnasium's model files.
        logger.warning("MuJoCo says: %s", text)


def has_opengl(env: Any, name: str) -> bool:
    """Whether one of these tasks can draw, which only a first image shows."""
    try:
        env.reset(seed=0)
        env.render()
    except Exception as error:
        logger.warning(
            "%s draws with OpenGL, which did not start (%s). Without a display, install EGL, as "
            "in Debian's libegl1, or choose another backend with the variable MUJOCO_GL.",
            name,
            error,
        )
        return False
    return True
