import msgspec
import numpy as np
import onnx

from mmpst.realtime.bundle import Reference, write_bundle_files
from mmpst.realtime.graph import Graph


def write_derived_bundle(directory, source, card, weights, bias, sigma_limits):
    """A bundle whose output is `output of source @ weights + bias`."""
    model = onnx.load_from_string(source.get_graph('fp32').onnx)
    last_node = next(node for node in model.graph.node if 'answer' in node.output)
    last_node.output[0] = 'original'
    for name, array in dict(derived_weights=weights, derived_bias=bias).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    inputs = ['original', 'derived_weights', 'derived_bias']
    model.graph.node.append(onnx.helper.make_node('Gemm', inputs, ['answer']))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(bias)

    record = source.manifest.precisions['fp32']
    tolerance = record.tolerance @ np.abs(weights) + 1e-6
    manifest = msgspec.structs.replace(
        source.manifest,
        card=card,
        thresholds=msgspec.structs.replace(source.manifest.thresholds, sigma_limits=sigma_limits),
        precisions={'fp32': msgspec.structs.replace(record, tolerance=tolerance.tolist())},
    )
    image, exposure_ms, outputs = source.load_reference()
    graph = Graph(model.SerializeToString(), 'fp32', card.reduction.input_shape)
    reference = Reference(image, exposure_ms, np.float32(outputs @ weights + bias))
    write_bundle_files(directory, manifest, [graph], reference)
    return directory
