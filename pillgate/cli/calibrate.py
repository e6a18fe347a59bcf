"""calibrate."""

from contextlib import closing

import typer

from pillgate.cli.output import AsJson, ConfigFile, out, print_json

app = typer.Typer(
    help="Measure the camera and its lighting.",
    epilog="Example: pillgate calibrate flat --config station.yaml",
    no_args_is_help=True,
)


@app.command(epilog="Example: pillgate calibrate flat --config station.yaml")
def flat(config_file: ConfigFile, as_json: AsJson = False) -> None:
    """Learn the light and the belt's colour. The belt must be moving and empty."""
    from pillgate.calibration.flat import measure_flat
    from pillgate.core.files import write_whole
    from pillgate.daemon.config_file import load_config
    from pillgate.daemon.devices import open_camera

    config = load_config(config_file)
    with closing(open_camera(config)) as camera:
        calibration = measure_flat(camera, config.camera.controls, config.belt.min_contrast, config.dust_px)
    write_whole(config.calibration, calibration.to_bytes())
    evenness = calibration.evenness
    if as_json:
        return print_json(
            {"calibration": calibration.id, "path": str(config.calibration), "evenness": evenness}
        )
    return out.print(
        f"Saved {config.calibration}. The dimmest place gets {evenness:.0%} of the brightest's light."
    )
