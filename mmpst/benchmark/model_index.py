"""model-index.yml, in OpenMMLab's format."""

import yaml

from mmpst.benchmark.zoo_metrics import ZooMetrics
from mmpst.engine.config import list_zoo_configs
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.report.metrics import to_display_units
from mmpst.weights import PRETRAINED_NAMES

_COLLECTION = {
    'Name': 'PST',
    'README': 'docs/zoo.md',
    'Paper': {
        'Title': (
            'Adapted Swin Transformer-based Real-Time Plasma Shape Detection and Control in HL-3'
        ),
        'URL': 'https://arxiv.org/abs/2407.14232',
    },
}


def format_model_index(results: dict[str, ZooMetrics]) -> str:
    """The zoo's own configs among `results`, and the shipped weights."""
    zoo_names = list_zoo_configs()
    models = [_describe_result(name, results[name]) for name in results if name in zoo_names]
    models += map(_describe_weights, PRETRAINED_NAMES)
    # mmengine reads Import when it resolves `mmpst::`.
    index = {'Import': [], 'Collections': [_COLLECTION], 'Models': models}
    return yaml.safe_dump(index, sort_keys=False)


def _describe_result(name: str, metrics: ZooMetrics) -> dict:
    errors = to_display_units(metrics.mae, SHAPE_TARGETS)
    return {
        'Name': name,
        'In Collection': _COLLECTION['Name'],
        'Config': f'configs/{name}.py',
        'Metadata': {
            'Parameters': metrics.parameters,
            'FLOPs': metrics.macs,
            'Epochs': metrics.epochs,
        },
        'Results': [
            {
                'Task': 'Plasma shape regression',
                'Dataset': f'Synthetic shots {metrics.data_sha256[:12]}',
                'Metrics': {f'MAE {column}': round(mae, 4) for column, mae in errors.items()},
            }
        ],
    }


def _describe_weights(name: str) -> dict:
    """A separate entry without results: these are not the checkpoints that were scored."""
    return {
        'Name': f'{name}_pretrained',
        'In Collection': _COLLECTION['Name'],
        'Config': f'configs/{name}.py',
        'Metadata': {'Training Data': 'Synthetic shots of random vessels and views'},
        'Weights': f'mmpst/weights/{name}.pth',
        'Results': None,
    }
