// The map's projection: equirectangular, with its standard parallel at the center of the view, where shapes are
// undistorted. The edges of a filter's boxes and polygons are straight lines in it, and it includes the poles.

export const METERS_PER_DEGREE = 111_195;
const MAX_SCALE = 400_000;

/** @typedef {[number, number]} LatLon latitude and longitude */
/** @typedef {{south: number, west: number, north: number, east: number}} Bounds */

/**
 * Normalizes a longitude, or a difference of longitudes, to [-180, 180).
 * @param {number} degrees
 */
export const wrapLongitude = (degrees) => degrees - 360 * Math.floor((degrees + 180) / 360);

/** @param {number} value @param {number} min @param {number} max */
export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/**
 * Returns the length of a degree of longitude at `lat`, relative to a degree of latitude.
 * @param {number} lat
 */
const computeLongitudeRatio = (lat) => Math.max(0.1, Math.cos((lat * Math.PI) / 180));

/**
 * Returns the smallest bounds that contain `positions`. They may cross the antimeridian.
 * @param {LatLon[]} positions
 * @returns {Bounds}
 */
export function computeBounds(positions) {
  const lats = Float64Array.from(positions, (position) => position[0]).sort();
  const lons = Float64Array.from(positions, (position) => wrapLongitude(position[1])).sort();
  let west = lons[0], east = lons[lons.length - 1];
  for (let i = 1; i < lons.length; i++) {
    if (lons[i - 1] + 360 - lons[i] < east - west) [west, east] = [lons[i], lons[i - 1] + 360];
  }
  return { south: lats[0], west, north: lats[lats.length - 1], east };
}

export class Viewport {
  lat = 0;
  lon = 0;
  /** Pixels per degree of latitude; `lonScale` is pixels per degree of longitude. */
  scale = 1;
  lonScale = 1;
  width = 1;
  height = 1;

  /** @param {number} lat @param {number} lon @param {number} scale */
  setCamera(lat, lon, scale) {
    this.scale = clamp(scale, Math.min(this.width / 360, this.height / 180), MAX_SCALE);
    const maxLat = Math.max(0, 90 - this.height / 2 / this.scale);
    this.lat = clamp(lat, -maxLat, maxLat);
    this.lon = wrapLongitude(lon);
    this.lonScale = this.scale * computeLongitudeRatio(this.lat);
  }

  /**
   * Returns the pixel x of `lon`, in the copy of the world that is nearest to the center.
   * @param {number} lon
   */
  projectX = (lon) => this.width / 2 + wrapLongitude(lon - this.lon) * this.lonScale;

  /** @param {number} lat */
  projectY = (lat) => this.height / 2 - (lat - this.lat) * this.scale;

  /**
   * Returns the position at a pixel. The longitude is not wrapped at the antimeridian.
   * @param {number} x
   * @param {number} y
   * @returns {LatLon}
   */
  unproject(x, y) {
    return [clamp(this.lat - (y - this.height / 2) / this.scale, -90, 90), this.lon + (x - this.width / 2) / this.lonScale];
  }

  /** @param {number} x @param {number} y */
  contains(x, y) {
    return x >= 0 && x <= this.width && y >= 0 && y <= this.height;
  }

  /** @param {number} dx @param {number} dy */
  pan(dx, dy) {
    this.setCamera(this.lat + dy / this.scale, this.lon - dx / this.lonScale, this.scale);
  }

  /**
   * Multiplies the scale by `factor`, keeping the position at pixel `x`, `y` fixed.
   * @param {number} factor
   */
  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const [lat, lon] = this.unproject(x, y);
    this.setCamera(lat, lon, this.scale * factor);
    this.setCamera(lat + (y - this.height / 2) / this.scale, lon, this.scale);
    this.setCamera(this.lat, lon - (x - this.width / 2) / this.lonScale, this.scale);
  }

  /** @param {Bounds} bounds */
  fitBounds({ south, west, north, east }) {
    const lat = (south + north) / 2, latSpan = north - south, lonSpan = (east - west) * computeLongitudeRatio(lat);
    const scale = latSpan || lonSpan ? 0.88 * Math.min(this.height / latSpan, this.width / lonSpan) : this.height / 2;
    this.setCamera(lat, (west + east) / 2, scale);
  }
}
