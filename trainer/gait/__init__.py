"""IMU to EMG: gait cycles, the networks that estimate their envelopes, and the study of them."""
