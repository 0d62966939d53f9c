"""A data set for DataLoader workers. Spawned ones import this file, so it imports little."""

import gpuvision as gv
from gpuvision.transforms import v2

from .support import picture


class Photos:
    def __init__(self):
        self.transform = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip(), v2.ToImage()])

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transform(picture(300, 300)), gv.get_num_threads()
