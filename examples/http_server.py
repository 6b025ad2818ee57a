"""A detector behind HTTP, on Flask: python examples/http_server.py [MODEL]

    curl --data-binary @photo.jpg 'http://127.0.0.1:5000/detect?threshold=0.5'

For real use, run it on a WSGI server such as waitress. One `Detector` serves all threads.
"""

import sys

from flask import Flask, request

import darknet_py as dn


def create_app(model="yolov4-tiny"):
    app, detector = Flask(__name__), dn.Detector(model)
    app.config["MAX_CONTENT_LENGTH"] = 32 << 20

    @app.post("/detect")
    def detect():
        # As bytes, so that a client can never name a file of this machine.
        return detector(request.get_data(), request.args.get("threshold", 0.25, type=float)).to_dict()

    @app.errorhandler(dn.DarknetError)
    def refuse(error):
        return {"error": str(error)}, 400

    return app


if __name__ == "__main__":
    create_app(*sys.argv[1:]).run()
