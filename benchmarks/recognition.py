"""How many of a model's Softmax nodes `--attention-fuse` takes into an `xrw.attention`."""

from harness import corpus_arguments, header, row

import xrewrite


def count(module, op_type):
    return sum(getattr(op, "op_type", "") == op_type for op in module.walk())


args = corpus_arguments(__doc__)
header("Model", "Softmax nodes", "Recognized as exported", "After `--simplify --scale-fold`")
for path in args.models:
    if total := count(module := xrewrite.load(path), "Softmax"):
        pipelines = "attention-fuse", "simplify,scale-fold,attention-fuse"
        row(
            path.stem,
            total,
            *(count(xrewrite.optimize(module, p), "xrw.attention") for p in pipelines),
        )
