"""Conversion through mmdeploy: its task, its ONNX export and, for TensorRT, its `to_backend`."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmpst.camera.spec import Camera
from mmpst.deploy.export import build_checked_graphs, check_export_arguments
from mmpst.deploy.tracing import ONNX_SETTINGS
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.graph import get_graph_file_name

try:
    from mmdeploy.apis import build_task_processor
    from mmdeploy.apis.core.pipeline_manager import no_mp
    from mmdeploy.apis.onnx import export
    from mmdeploy.apis.utils import to_backend
    from mmdeploy.backend.base import get_backend_manager
    from mmdeploy.utils import get_root_logger
except ModuleNotFoundError as error:
    raise InputError(f'{error}; run `make install` in the checkout.') from None


def build_task(deploy_cfg: Config, model_cfg: Config) -> Any:
    """mmdeploy's task processor, a `mmpst.deploy.codebase.Regression`."""
    get_root_logger().setLevel(logging.ERROR)
    from mmpst.deploy.managers import MANAGERS

    backend = deploy_cfg.get('backend_config', {}).get('type')
    if backend not in MANAGERS:
        raise InputError(
            f'{deploy_cfg.filename}: backend_config.type is none of {", ".join(MANAGERS)}; '
            'give one of configs/deploy/ first, and the model config second.'
        )
    # mmdeploy requires a CUDA device name for TensorRT, though building an engine uses none.
    return build_task_processor(model_cfg, deploy_cfg, 'cuda:0' if backend == 'tensorrt' else 'cpu')


def deploy_model(
    deploy_cfg: Config,
    model_cfg: Config,
    checkpoint: PathLike,
    out: PathLike,
    camera: Camera | str | None = None,
    data: PathLike | None = None,
) -> Bundle:
    """Writes the bundle that `export_bundle` would, and for TensorRT an engine in it."""
    task, backend = build_task(deploy_cfg, model_cfg), deploy_cfg.backend_config
    check_export_arguments(out, backend.get('precision'))
    if backend.type == 'tensorrt':
        get_backend_manager(backend.type).check_can_build()
    module = task.build_pytorch_model(str(checkpoint), data=data, camera=camera)
    _, example_inputs = task.create_input()

    def write_engine(bundle_directory: Path) -> None:
        graph_path = bundle_directory / get_graph_file_name('fp32')
        to_backend(backend.type, [str(graph_path)], str(bundle_directory), deploy_cfg)

    with tempfile.TemporaryDirectory() as directory, no_mp():
        # With the back end's name, mmdeploy would apply its rewrites for TensorRT 8.
        export(module, example_inputs, f'{directory}/traced', backend='default', **ONNX_SETTINGS)
        traced = Path(directory, 'traced.onnx').read_bytes()
        graphs = build_checked_graphs(traced, task.prepared, backend.get('precision'))
        return graphs.save_bundle(out, write_engine if backend.type == 'tensorrt' else None)
