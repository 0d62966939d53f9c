"""One instance of each transform that takes a lone image."""

import gpuvision as gv


def examples(module):
    flip = module.RandomVerticalFlip(1)
    arguments = {
        "AugMix": (), "AutoAugment": (), "CenterCrop": (9,), "ColorJitter": (0.3, 0.3, 0.3, 0.1), "Compose": ([flip],),
        "ElasticTransform": (9.0, 1.0), "FiveCrop": (9,), "GaussianBlur": (3,), "Grayscale": (3,), "Identity": (),
        "JPEG": ((5, 50),), "Pad": (2,), "RGB": (), "RandAugment": (), "RandomAdjustSharpness": (2, 1),
        "RandomAffine": (9, (0.1, 0.1), (1, 2), 5), "RandomApply": ([flip], 1), "RandomAutocontrast": (1,),
        "RandomChannelPermutation": (), "RandomChoice": ([flip], [2]), "RandomCrop": (9, 1), "RandomEqualize": (1,),
        "RandomErasing": (1, (0.1, 0.2), (1, 2), "random"), "RandomGrayscale": (1,), "RandomHorizontalFlip": (1,),
        "RandomInvert": (1,), "RandomOrder": ([flip],), "RandomPerspective": (0.5, 1),
        "RandomPhotometricDistort": ((1, 2), (1, 2), (1, 2), (0, 0.1), 1), "RandomPosterize": (3, 1),
        "RandomResize": (8, 9), "RandomResizedCrop": (9,), "RandomRotation": (30,), "RandomShortestSize": (9,),
        "RandomSolarize": (99, 1), "RandomZoomOut": (3, (2, 2), 1), "Resize": (9,), "ScaleJitter": ((9, 9), (2, 2)),
        "TenCrop": (9,), "TrivialAugmentWide": (), "GaussianNoise": (),
    }  # fmt: skip
    return {name: getattr(module, name)(*given) for name, given in arguments.items() if hasattr(module, name)}


def seeded(transform, *inputs):
    gv.manual_seed(3)
    return transform(*inputs)


def first(result):
    return result[0] if isinstance(result, tuple) else result
