"""Every config in configs/ trains, and every distinct inference graph exports."""

import functools

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate

from mmpst.datasets import CCDDataset
from mmpst.deploy.export import write_bundle
from mmpst.deploy.preparation import prepare_model
from mmpst.engine.config import list_zoo_configs, load_config
from mmpst.engine.testing import build_unseen_dataset, run_test_loop
from mmpst.engine.training import train_model
from mmpst.models.checkpoint import build_model, load_checkpoint
from mmpst.realtime import ShotPredictor
from mmpst.realtime.backends import cuda, load_backend

OPTIONS = {'train_dataloader.batch_size': 8, 'train_dataloader.dataset.ramp_s': 0.2}


def describe_inference_graph(name):
    """The config without the settings that affect only the values of the weights."""
    cfg = load_config(name).to_dict()
    model, dataset = cfg['model'], cfg['train_dataloader']['dataset']
    model.pop('distiller', None)
    model['head'].pop('loss', None)
    return model, dataset | dict(data_root=None, ramp_s=None)


def list_distinct_graphs():
    names = list_zoo_configs()
    graphs = list(map(describe_inference_graph, names))
    return [name for index, name in enumerate(names) if graphs[index] not in graphs[:index]]


@pytest.fixture(scope='module')
def train_zoo_model(small_data, tmp_path_factory):
    """Returns the config of a zoo model and its checkpoint after one epoch."""

    @functools.cache
    def train_once(name):
        cfg = load_config(name, OPTIONS)
        if name != 'pst_nano':  # Figures depend on the predictions, not on the model.
            cfg.custom_hooks = [hook for hook in cfg.custom_hooks if hook['type'] != 'FiguresHook']
        if cfg.model.get('distiller'):
            cfg.model.distiller.teacher = str(train_once('pst_base')[1])
        return cfg, train_model(cfg, small_data, tmp_path_factory.mktemp(name), epochs=1)

    return train_once


def load_training_batch(model, data):
    dataset = CCDDataset.from_card(model.card, data, list(model.card.train_shots))
    return model.data_preprocessor(pseudo_collate([dataset[row] for row in (0, 13, 26)]), True)


@pytest.mark.parametrize('name', list_zoo_configs())
def test_config_trains_reloads_and_has_finite_gradients(name, train_zoo_model, small_data):
    cfg, checkpoint_path = train_zoo_model(name)
    model = build_model(cfg.model)
    model.fit(load_checkpoint(checkpoint_path).record.card)
    sum(model(**load_training_batch(model, small_data), mode='loss').values()).backward()
    assert [key for key, parameter in model.named_parameters() if parameter.grad is None] == []
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize('name', list_distinct_graphs())
def test_exported_graph_matches_torch(name, train_zoo_model, small_data, tmp_path):
    checkpoint = load_checkpoint(train_zoo_model(name)[1])
    model, card = checkpoint.model, checkpoint.record.card
    # `export_bundle` would refuse a model after one epoch.
    bundle = write_bundle(prepare_model(checkpoint), tmp_path / 'bundle', 'fp32')
    graph, batch = bundle.get_graph('fp32'), load_training_batch(model, small_data)
    inputs = batch['inputs'], batch['exposure_ms']
    with torch.no_grad():
        expected = model(*inputs).numpy()
    assert np.ptp(expected, axis=0).max() > 0
    for batch_size in (1, 3):
        for backend in (
            load_backend('onnxruntime', graph, batch_size),
            load_backend('openvino', graph, batch_size),
            cuda.CUDABackend(graph, batch_size, device='cpu'),
        ):
            values = backend.infer(*(tensor.numpy() for tensor in inputs))[:, bundle.layout.values]
            np.testing.assert_allclose(values, expected, atol=1e-4, err_msg=str(backend))

    # A CUDA graph must not read tensor values on the host, which fails for meta tensors too.
    meta_inputs = [tensor[:1].to('meta') for tensor in inputs]
    assert cuda.build_torch_module(graph, 1, 'meta')(*meta_inputs).shape == (1, 13)

    # From raw frames, the estimator reduces and stacks as the dataset does.
    result = run_test_loop(model, card, build_unseen_dataset(card, small_data))
    shapes = ShotPredictor(bundle.path)(*result.dataset.shots)
    values = np.array([shape.value_vector for shape in shapes])
    np.testing.assert_allclose(
        values[result.dataset.frame_index[:, -1]], result.predicted, atol=5e-4
    )
