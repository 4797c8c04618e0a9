"""Map the clip beside this file, ask where some things are, and save a report."""

from pathlib import Path

import quorum

CLIP = Path(__file__).with_name("office.mp4")
OUTPUT = Path(__file__).resolve().parents[1] / "runs" / "demo"
QUERIES = ("office chair", "bookcase", "computer monitor", "potted plant", "elephant", "what is moving")


def main() -> None:
    print(f"Mapping {CLIP.name}. The first run also downloads the models.", flush=True)
    run = quorum.run(CLIP, OUTPUT, overwrite=True)
    report = run.report
    print(f"Tracked {report.tracked} of {report.frames} frames in {report.seconds:.0f} s on {report.backend}.")
    print(f"Estimated focal length: {run.camera.fx:.0f} px; the clip was rendered with 502.")
    for warning in report.warnings:
        print(f"Warning: {warning}")

    print(f"\nz is up. Scale: {run.map.scale}.")
    for text in QUERIES:
        places = [f"{hit.label} at ({', '.join(f'{x:.1f}' for x in hit.centre)})" for hit in run.query(text)]
        print(f"{text:>16}: {'; '.join(places) or 'not in the map'}")
    print(f"\nReport: {OUTPUT / 'report.html'}")
    print("To explore the map in a browser: quorum view runs/demo")


if __name__ == "__main__":
    main()
